"""The private parts of JAX that hotscope uses, and all that differs between its versions.

Nothing here imports JAX. Call these only once the program has.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from . import versions

OLDEST = "0.4.38"
TESTED = OLDEST, "0.6.2", "0.8.3", "0.10.2", "0.12.2"


def private(name: str) -> Any:
    """Return the module `jax._src.<name>`, or None."""
    return sys.modules.get(f"jax._src.{name}")


def version() -> str:
    return str(sys.modules["jax"].__version__)


def is_tested() -> bool:
    return versions.is_tested(version(), TESTED)


def option(name: str) -> Any:
    """Return the object behind `jax.config.jax_<name>`, or None if this version has none."""
    return sys.modules["jax"].config._value_holders.get(f"jax_{name}")


def unset() -> object:
    """Return the override of a thread that has none."""
    if not hasattr(config := private("config"), "config_ext"):
        versions.require_version("JAX", version(), OLDEST)
    return config.config_ext.unset


def parsed(option: Any, value: object) -> object:
    """Return `value` as `option` stores it, or raise as its context manager does."""
    with option(value):
        return option.value


def override(option: Any, value: object) -> None:
    """Override `option` on this thread, with no `with` block. Before 0.7, C++ has its own copy."""
    option.set_local(value)
    if tell_cpp := getattr(option, "_update_thread_local_hook", None):
        tell_cpp(None if value is unset() else value)


def coordination_client() -> Any:
    """Return the connection that `jax.distributed.initialize` made, or None."""
    return getattr(getattr(private("distributed"), "global_state", None), "client", None)


def place_in_job() -> tuple[int, int]:
    """Return (rank, size). `jax.process_index()` would start JAX's backends."""
    if coordination_client() is None:
        return 0, 1
    state = private("distributed").global_state
    return state.process_id, state.num_processes


# Keying JAX's caches. A *key part* has one value for all threads (`set_global`), which each thread
# can override (`set_local`), and belongs to the key of every cache.


def new_key_part(default: object) -> Any:
    """This retraces everything once, and must not happen while another thread uses JAX."""
    jax, config = sys.modules["jax"], private("config")
    versions.require_version("JAX", version(), OLDEST)
    try:
        if hasattr(jax, "make_user_context"):
            # The public way to override it is a `with` block, whose exits must come in order.
            part = jax.make_user_context(default)._obj
        else:
            part = config.config_ext.Config(default, include_in_jit_key=True)
            _add_to_trace_context(config.trace_context, part)
    except (AttributeError, TypeError) as error:
        raise RuntimeError(
            f"hotscope cannot add variables to the cache keys of JAX {version()}: {error}"
        ) from error
    if not (is_tested() or _keys_jit(part, -1)):
        raise RuntimeError(
            f"hotscope cannot add variables to the cache keys of JAX {version()}: jit reuses a "
            "trace even after a value from jax.make_user_context has changed. Use a tested "
            f"version of JAX, such as {TESTED[-1]}"
        )
    return part


def integer_key_part() -> Any:
    """Return a key part whose value is an int, for overriding with a subclass of that same int.

    It is one of JAX's own options if possible, since a new part would retrace everything. Only
    profile-guided compilation reads this one.
    """
    versions.require_version("JAX", version(), OLDEST)
    part = option("pgle_profiling_runs")
    if part is not None and (is_tested() or _keys_jit(part, part.value + 1)):
        return part
    return new_key_part(0)


def _keys_jit(part: Any, other_value: int) -> bool:
    jax = sys.modules["jax"]
    traces: list[None] = []
    function = jax.jit(lambda: traces.append(None))
    with jax.disable_jit(False):
        jax.eval_shape(lambda: function())
        before = part.swap_local(other_value)
        try:
            jax.eval_shape(lambda: function())
        finally:
            part.set_local(before)
    return len(traces) == 2


def _add_to_trace_context(function: Any, part: Any) -> None:
    """For JAX before 0.7, whose caches already hold `function`, so that it must change in place."""
    if function.__code__ is not _longer_trace_context.__code__:
        function.__defaults__ = types.FunctionType(function.__code__, function.__globals__), []
        function.__code__ = _longer_trace_context.__code__
    function.__defaults__[1].append(part)


def _longer_trace_context(stock: Any, parts: list[Any]) -> tuple[Any, ...]:
    return *stock(), *[part.value for part in parts]


def is_staging() -> bool:
    """Return whether this thread is building a jaxpr, which a bare `grad` or `vmap` is not."""
    trace = private("core").trace_ctx.trace
    while trace is not None:
        if isinstance(trace, private("interpreters.partial_eval").DynamicJaxprTrace):
            return True
        trace = getattr(trace, "parent_trace", None)
    return False


def may_trace_in(frame: types.FrameType) -> bool:
    """Any of JAX's Python code may, but for that which waits for an array."""
    module = str(frame.f_globals.get("__name__"))
    is_waiting = module == "jax._src.array" or frame.f_code.co_name in _WAITS
    return module.startswith("jax._src.") and not is_waiting


_WAITS = "block_until_ready", "try_to_block"


# Functions that a trace defers: rules, which JAX traces when it needs them, and callbacks.

Wrapper = Callable[[Callable[..., Any]], Callable[..., Any]]
# Options that switch to another implementation of those rules.
RULE_SWITCHES = "custom_jvp3", "custom_vjp3"


def wrap_deferred(forward: Wrapper, backward: Wrapper, callback: Wrapper) -> None:
    """From now on, pass each one through its wrapper, at the moment when a trace puts it aside."""
    jax, callbacks = sys.modules["jax"], private("callback")

    def remat(rules: Any) -> Any:  # from `defremat`
        return forward(rules[0]), forward(rules[1]), backward(rules[2]), *rules[3:]

    vjp = {"fwd": forward, "bwd": backward, "remat_rules": remat}
    owners = [
        (jax.custom_jvp, {"jvp": forward}),
        (jax.custom_vjp, vjp),
        (jax.custom_batching.custom_vmap, {"vmap_rule": forward}),
    ]
    if jax.custom_vjp.__new__ is not object.__new__ and hasattr(private("hijax"), "custom_vjp3"):
        owners.append((private("hijax").custom_vjp3, vjp))  # which `custom_vjp()` may return
    flat = callbacks._FlatCallback
    flat.__init__ = _wrapping_callback(flat.__init__, callback)
    for cls, wrappers in owners:
        cls.__call__ = _wrapping_rules(cls.__call__, wrappers)


def _wrapping_rules(stock: Any, wrappers: dict[str, Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_staging():
            # Each call has wrappers of its own, so they go on a copy.
            parts, self = vars(self), object.__new__(type(self))
            rules = {name: wrap(parts[name]) for name, wrap in wrappers.items() if parts.get(name)}
            vars(self).update(parts, **rules)
        return stock(self, *args, **kwargs)

    return __call__


def _wrapping_callback(stock: Any, wrap: Wrapper) -> Callable[..., None]:
    @functools.wraps(stock)
    def __init__(self: Any, callback_func: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, wrap(callback_func) if is_staging() else callback_func, *args, **kwargs)

    return __init__


# Tracers. `hotscope._caches.tracers` says what these two return.


def trace_probes() -> list[tuple[Callable[[], object], object]]:
    core = private("core")
    if hasattr(core, "trace_state_strong_ref"):  # `trace_ctx.trace` is then a slower way to it
        return [(functools.partial(getattr, core.trace_state_strong_ref, "value"), core.eval_trace)]
    return [(functools.partial(getattr, core.trace_ctx, "trace"), core.eval_trace)]


def search_rules() -> list[tuple[Any, Callable[[Any], Iterable[Any] | None]]]:
    jax, core = sys.modules["jax"], private("core")
    jaxprs = core.Jaxpr, getattr(core, "ClosedJaxpr", ())  # which are one class from 0.12 on
    return [
        (core.Tracer, lambda tracer: None),
        (jaxprs, lambda jaxpr: getattr(jaxpr, "consts", ())),
        (type(jax.jit(lambda: None)), lambda jitted: (getattr(jitted, "__wrapped__", None),)),
        ((jax.sharding.Sharding, jax.stages.Compiled, jax.stages.Lowered), lambda _: ()),
        (getattr(jax.stages, "Traced", ()), _parts_of_traced),
    ]


def _parts_of_traced(traced: Any) -> Iterable[Any]:
    return traced.jaxpr, getattr(traced, "_consts", ())


# Meshes, as plain data: (axis names, axis sizes, axis types, devices).

MeshData = tuple[tuple[Any, ...], tuple[int, ...], tuple[str, ...], tuple[tuple[str, int], ...]]


@functools.cache
def has_set_mesh() -> bool:
    """Before 0.5, only `with mesh:` was public."""
    return hasattr(sys.modules["jax"].sharding, "AxisType")


@functools.cache
def mesh_parts() -> tuple[Any, Any]:
    """Return the key parts that hold the mesh of `set_mesh`, and the abstract mesh."""
    home = private("mesh") if hasattr(private("mesh"), "device_context") else private("config")
    return home.device_context, home.abstract_mesh_context_manager


@functools.lru_cache(maxsize=32)
def mesh_as_data(mesh: Any) -> MeshData | None:
    if not mesh or mesh.empty:
        return None
    kinds = getattr(mesh, "_axis_types", None) or mesh.axis_types if has_set_mesh() else ()
    devices = mesh.devices.flat if isinstance(mesh, private("mesh").Mesh) else ()
    return (
        tuple(mesh.axis_names),
        tuple(mesh.shape.values()),
        tuple([kind.name for kind in kinds]),
        tuple([(device.platform, device.id) for device in devices]),
    )


def mesh_from_data(data: MeshData) -> Any:
    sharding, (names, sizes, kinds, devices) = sys.modules["jax"].sharding, data
    options = {"axis_types": tuple(sharding.AxisType[kind] for kind in kinds)} if kinds else {}
    if not devices:
        return sharding.AbstractMesh(sizes, names, **options)
    grid = sys.modules["numpy"].array([device_from_data(device) for device in devices])
    return sharding.Mesh(grid.reshape(sizes), names, **options)


def set_meshes(concrete: MeshData | None, abstract: MeshData | None) -> None:
    """As `set_mesh`, which refuses to run inside a trace."""
    if not has_set_mesh():
        if concrete or abstract:
            raise ValueError(
                f"cannot restore the mesh of the captured JAX state: JAX {version()} has no "
                "set_mesh"
            )
        return
    mesh = concrete and mesh_from_data(concrete)
    # The mesh's own abstract one also knows the kind of device.
    if mesh and mesh_as_data(mesh.abstract_mesh) == abstract:
        meshes = mesh, mesh.abstract_mesh
    else:
        meshes = mesh, abstract and mesh_from_data(abstract)
    for part, value in zip(mesh_parts(), meshes, strict=True):
        part.set_local(value or unset())


def device_from_data(data: tuple[str, int]) -> Any:
    platform, number = data
    for device in sys.modules["jax"].devices(platform):
        if device.id == number:
            return device
    raise ValueError(f"this process has no JAX device {platform}:{number}")


def entered_meshes() -> list[Any]:
    """Return those of this thread's `with mesh:` blocks, outermost first."""
    return [block.physical_mesh for block in private("mesh").thread_resources.stack[1:]]


def set_entered_meshes(meshes: list[Any]) -> None:
    """`with mesh:` cannot hide the meshes beneath it, and from 0.10 on it warns."""
    resources = private("mesh").thread_resources
    resources.stack[1:] = [resources.stack[0].with_mesh(mesh) for mesh in meshes]
    resources.env = resources.stack[-1]
    private("config").mesh_context_manager.set_local(tuple(meshes))
