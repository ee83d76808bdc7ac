"""`specialize`, and the function that it returns."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Iterable
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Protocol, overload

from .._caches.cache import Controls, Settings, checked_settings
from .._core.shared import PICKLE_FORMAT, check_format, exported, stored
from . import pytrees
from .variants import Compiler, Dispatcher

if TYPE_CHECKING:
    from .._caches.cache import Dependency
    from .._caches.trace_cache import Cached, P, Q, R, T

    class _Compiled(Cached[P, R], Protocol[P, R]):
        """What `specialize` returns, for type checkers. It also has the compiler's own methods."""

        @overload
        def __get__(self, instance: None, owner: type, /) -> _Compiled[P, R]: ...
        @overload
        def __get__(
            self: _Compiled[Concatenate[Any, Q], R], instance: object, owner: type | None = None, /
        ) -> _Compiled[Q, R]: ...
        def __getattr__(self, name: str, /) -> Any: ...

    class _Decorator(Protocol):
        def __call__(self, function: Callable[P, T], /) -> _Compiled[P, T]: ...


@exported
def specialize(
    compiler: Compiler, *, maxsize: int | None = 128, depends_on: Iterable[Dependency] = ()
) -> _Decorator:
    """Return a decorator that compiles a function separately for each state that it reads.

        @hotscope.specialize(jax.jit)
        def predict(x):
            return x.astype(dtype.get())

    On its own, `jax.jit` or `tf.function` keeps the values that variables had during the first
    trace. With `specialize`, there is one compiled function for each combination of values that the
    function reads. The result has the methods of a `trace_cache` function, such as `explain()`, and
    those of the compiled function, such as `lower`.

    Args:
        compiler: A function such as `jax.jit` or `tf.function`, which takes a function and returns
            a callable that traces it when called.
        maxsize: How many compiled functions to keep, or `None` for no limit.
        depends_on: Variables, `Config`s, `External`s and `KeyBuilder`s to treat as read by every
            trace, as for `trace_cache`.

    Raises:
        ValueError: `maxsize` is negative.
        TypeError: An argument has the wrong type, or the function is a generator or coroutine
            function.
    """
    if not callable(compiler):
        raise TypeError(f"specialize takes a compiler, such as jax.jit, not {compiler!r}")
    return functools.partial(_specialized, compiler, checked_settings(maxsize, depends_on))


@stored
def load_specialized(version: int, *payload: Any) -> Any:
    check_format("function", version)
    compiler, maxsize, depends_on, function = payload
    return specialize(compiler, maxsize=maxsize, depends_on=depends_on)(function)


@stored
def _specialized(compiler: Compiler, settings: Settings, function: Callable[..., Any]) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(_specialized(compiler, settings, function.__func__))
    if callable(function) and pytrees.is_model(function, compiler):
        return _Models(compiler, settings, function)(function)
    dispatcher = Dispatcher(compiler, function, settings)
    return Controls(dispatcher.cache, settings).expose_on(Specialized(dispatcher), function)


class Specialized:
    """A function under `specialize`.

    The compiled function's own methods, such as `lower` and `get_concrete_function`, are here
    too, and act on the variant for the context that they are called in.
    """

    # Tells TensorFlow's autograph to call this as it is.
    autograph_info__ = None
    # As a slot, `__call__` can be a native callable of each instance's own.
    __slots__ = ("__call__", "__dict__", "__weakref__")

    def __init__(self, dispatcher: Dispatcher, adapt: Callable[[Any], Any] | None = None) -> None:
        self._dispatcher = dispatcher
        self._adapt = adapt
        self.__call__ = dispatcher.caller(adapt)

    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        if instance is None or self._adapt is not None:
            return self
        keeps_trees = pytrees.is_tree(instance) and pytrees.is_tree(self._dispatcher.sample)
        return self._bound_to(instance, keeps_trees)

    def _bound_to(self, instance: object, as_tree: bool = True) -> Specialized:
        # The compiler binds it, since tf.function keeps a function for each instance.
        def bind(compiled: Any) -> Any:
            if hasattr(type(compiled), "__get__"):
                return compiled.__get__(instance, type(instance))
            return MethodType(compiled, instance)

        bound = (_SpecializedTree if as_tree else Specialized)(self._dispatcher, bind)
        wrapped = MethodType(self._dispatcher.function, instance)
        vars(bound).update(vars(self), _adapt=bind, __wrapped__=wrapped, _owner=(self, instance))
        if as_tree:
            vars(bound).update(_tree=instance, _rebuild=self._bound_to)
        return bound

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            adapt = self._adapt or (lambda compiled: compiled)
            if callable(getattr(adapt(self._dispatcher.sample), name, None)):
                return Specialized(self._dispatcher, lambda made: getattr(adapt(made), name))
        raise AttributeError(f"a specialized function has no attribute {name!r}")

    def __reduce__(self) -> str | tuple[Any, ...]:
        names = vars(self)
        if "_owner" in names:
            return getattr, (names["_owner"][1], names["__name__"])
        if self._adapt is not None:
            raise TypeError(
                "cannot pickle a method, such as .lower, of a specialized function; pickle the "
                "function itself"
            )
        found: Any = sys.modules.get(names.get("__module__", ""))
        for part in names.get("__qualname__", "").split("."):
            found = getattr(found, part, None)
        if found is self:
            return str(names["__qualname__"])
        dispatcher = self._dispatcher
        maxsize, depends_on, *_ = dispatcher.settings
        payload = dispatcher.compiler, maxsize, depends_on, dispatcher.function
        return load_specialized, (PICKLE_FORMAT, *payload)

    def __copy__(self) -> Specialized:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """Follow the object whose method this is. A plain function is shared, as `copy` has it."""
        if "_owner" in vars(self):
            unbound, instance = vars(self)["_owner"]
            return unbound.__get__(copy.deepcopy(instance, memo))
        dispatcher = self._dispatcher
        if self._adapt is not None:
            return self
        function = copy.deepcopy(dispatcher.function, memo)
        if function is dispatcher.function:
            return self
        return _specialized(dispatcher.compiler, dispatcher.settings, function)


class _SpecializedTree(Specialized):
    """A model, or a method of one, under a compiler that `pytrees` describes."""

    __slots__ = ()
    _tree: Any
    _rebuild: Callable[[Any], Specialized]

    def __init__(self, dispatcher: Dispatcher, adapt: Callable[[Any], Any]) -> None:
        pytrees.register(_SpecializedTree)
        super().__init__(dispatcher, adapt)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if not isinstance(models := self._rebuild, _Models):
            return super().__reduce__()
        maxsize, depends_on, *_ = models.settings
        payload = models.compiler, maxsize, depends_on, self._tree
        return load_specialized, (PICKLE_FORMAT, *payload)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._rebuild(copy.deepcopy(self._tree, memo))


class _Models:
    """Specializes a model, and the copies of it that JAX's transformations make, on one cache."""

    def __init__(self, compiler: Compiler, settings: Settings, model: Any) -> None:
        self.compiler, self.settings = compiler, settings
        call = functools.partial(pytrees.call)
        vars(call)["__qualname__"] = getattr(model, "__qualname__", type(model).__qualname__)
        for_any_model = functools.partial(pytrees.for_any_model, compiler)
        self._dispatcher = Dispatcher(for_any_model, call, settings)
        self._controls = Controls(self._dispatcher.cache, settings)

    # It is part of the tree's structure, which must be equal for two models that are built alike.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Models) and (
            (self.compiler, self.settings) == (other.compiler, other.settings)
        )

    def __hash__(self) -> int:
        return hash(self.settings.maxsize)

    def __call__(self, model: Any) -> Any:
        adapt = functools.lru_cache(maxsize=8)(lambda compile_model: compile_model(model))
        specialized = _SpecializedTree(self._dispatcher, adapt)
        vars(specialized).update(_tree=model, _rebuild=self)
        return self._controls.expose_on(specialized, model)
