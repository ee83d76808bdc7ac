"""One of each thing that users pickle, with what it must give once it is loaded.

To write a release's fixture, run this in tests/ on CPython 3.11, with that release installed:

    HOTSCOPE_BACKEND=pure python -c "from support import stored; stored.write('data/0.3.0.pickle')"
"""

import asyncio
import decimal
import functools
import inspect
import io
import pickle
import sys

import cloudpickle

import hotscope
from hotscope import distributed, preemption, tracing

from . import tasks

# The case's name -> (make the thing, use it, the answer).
CASES = {}
dtype = tasks.dtype


def case(answer, use=lambda function: function()):
    def register(make):
        CASES[make.__name__] = make, use, answer

    return register


def apply(decorator):
    return decorator(read)()


def read(*_):
    return dtype.get()


def generate():
    yield dtype.get()


def compiler(function):
    return function


def first(function):
    """The first item or the result of a generator or coroutine function."""
    running = function()
    if inspect.isgenerator(running):
        return next(running)

    async def main():
        return await running if inspect.iscoroutine(running) else await anext(running)

    return asyncio.run(main())


if hasattr(hotscope, "Config"):

    class Options(hotscope.Config, name="tests.stored"):
        level: int = 1


@case(tasks.CARRIED, lambda taken: taken.run(tasks.read))
def snapshot():
    return tasks.carried(hotscope.snapshot)()


@case(tasks.CARRIED)
def propagated():
    return tasks.carried(tasks.read)


@case("float16", first)
def propagated_generator():
    return tasks.carried(generate)


@case("int8")
def overlaid():
    with dtype.scope("int8"):
        return hotscope.propagate(read, only=[dtype])


@case((dtype, hotscope.UNSET, hotscope.saving.SAVING), tuple)
def variables():
    return dtype, hotscope.UNSET, hotscope.saving.SAVING


@case(["float32", (), False, "float32"], lambda methods: [m() for m in methods[:4]])
def methods_of_variables():
    devices, flag = tasks.devices, hotscope.saving.SAVING
    top = functools.partial(devices.top, "float32")
    return (
        dtype.get,
        devices.get,
        flag.get,
        top,
        dtype.set_default,
        dtype.scope,
        devices.push,
        flag.scope,
    )


@case("float16", lambda methods: methods[0](read))
def methods_of_a_snapshot():
    taken = tasks.carried(hotscope.snapshot)()
    return taken.run, taken.scope, taken.items, getattr(taken, "adopt", None)


@case(((dtype.name, "float32"),), lambda key: key().items())
def key_builder():
    return hotscope.KeyBuilder(dtype).key


@case(hotscope.SaveOptions(experimental_variable_policy="save_variable_devices"), lambda x: x)
def save_options():
    return hotscope.SaveOptions(experimental_variable_policy="save_variable_devices")


@case((1, 2), lambda worker: (worker.rank, worker.world_size))
def worker():
    return distributed.Worker("worker", 1, 1, 2, False)


@case(True, lambda things: all(thing is eval(name) for name, thing in things.items()))
def public_names():
    modules = hotscope, distributed, preemption, tracing
    return {
        f"{module.__name__.rpartition('.')[2]}.{name}": thing
        for module in modules
        for name in module.__all__
        if callable(thing := getattr(module, name))
    }


@case((True, None), lambda context: (context == tracing.execution_context(), context.parent_graph))
def execution_context():
    return tracing.execution_context()


@case(7, lambda info: info.maxsize)
def cache_info():
    return hotscope.trace_cache(maxsize=7)(read).cache_info()


@case("float32", apply)
def cache_decorator():
    return hotscope.trace_cache(maxsize=3, depends_on=[dtype])


@case("float32", apply)
def specialize_decorator():
    return hotscope.specialize(compiler, maxsize=3)


@case("float32")
def specialized():
    return hotscope.specialize(compiler)(read)


@case("float32")
def tracked_getter():
    return hotscope.tracked(lambda: dtype.get())


@case("int8", apply)
def scope():
    return dtype.scope("int8")


@case("int8", apply)
def computed_scope():
    return hotscope.scope(functools.partial(dict, {dtype: "int8"}))


@case("float16", apply)
def scope_of_a_snapshot():
    return tasks.carried(hotscope.snapshot)().scope()


@case("float32", apply)
def untracked_scope():
    return hotscope.untracked()


@case(["float32"] * 10, lambda scopes: [apply(scope) for scope in scopes])
def built_in_scopes():
    return [
        hotscope.save_context(None),
        hotscope.load_context(None),
        tracing.device("cpu"),
        tracing.colocate_with(read),
        tracing.graph_scope(read),
        tracing.trace_scope(read),
        tracing.init_scope(),
        tracing.strategy_scope(read),
        tracing.variable_creator_scope(read),
        tracing.xla_scope(read),
    ]


@case("int8")
def decorated_function():
    return dtype.scope("int8")(lambda: dtype.get())


@case(["int8"] * 3 + ["float32"], lambda functions: [first(function) for function in functions])
def decorated_generators():
    async def coroutine():
        return dtype.get()

    async def stream():
        yield dtype.get()

    return [*map(dtype.scope("int8"), (generate, coroutine, stream)), hotscope.isolated(generate)]


@case({"level": 1}, lambda things: things[0].as_dict())
def options():
    return Options(), Options().scope, Options().as_dict, Options().update


@case(2, lambda scope: scope(lambda: Options().level)())
def scope_of_options():
    return Options().scope(level=2)


@case("help", lambda option: option.help)
def option():
    return hotscope.option(1, help="help")


@case((3, 4), lambda options: (options.depth, options.scope(depth=4)(lambda: options.depth)()))
def class_of_options():
    class Local(hotscope.Config, name="tests.stored.local"):
        depth: int = hotscope.option(3)

    Local().key()
    return Local()


def precision():
    return decimal.getcontext().prec


@case(5)
def with_externals():
    from hotscope import external

    with decimal.localcontext(decimal.Context(prec=5)):
        return hotscope.propagate(precision, also=[external.DECIMAL])


@case(28, lambda things: dict(things[1]())["prec"])
def external():
    from hotscope import external

    return external.DECIMAL, external.DECIMAL.get


def precision_in(scope):
    with scope:
        return precision()


@case(5, precision_in)
def scope_of_an_external():
    from hotscope import external

    return external.DECIMAL.scope(tuple((dict(external.DECIMAL.get()) | {"prec": 5}).items()))


def dump_all():
    """Return the pickles by (case, way), but for what this release cannot make or pickle."""
    pickles = {}
    # cloudpickle may write otherwise once pickle has imported `hotscope._pickling`.
    for way, pickler in (
        ("cloudpickle first", cloudpickle),
        ("pickle", pickle),
        ("cloudpickle", cloudpickle),
    ):
        for name, (make, _, _) in CASES.items():
            try:
                pickles[name, way] = pickler.dumps(make(), protocol=4)
            except Exception as error:
                print(f"no {name} with {way}: {error}", file=sys.stderr)
    return pickles


def check(name, data):
    _, use, answer = CASES[name]
    assert use(pickle.loads(data)) == answer, name


def check_file(path, left_out):
    """Return how many pickles were checked. cloudpickle's may hold the bytecode of 3.11."""
    with open(path, "rb") as file:
        pickles = pickle.load(file)
    usable = [key for key in pickles if key[1] == "pickle" or sys.version_info[:2] == (3, 11)]
    usable = [key for key in usable if key[0] not in left_out]
    for key in usable:
        check(key[0], pickles[key])
    return len(usable)


class ModuleLister(pickle.Unpickler):
    def find_class(self, module, name):
        self.modules.add(module)
        return super().find_class(module, name)


def check_new_pickles():
    """Return the modules that they name."""
    pickles, modules = dump_all(), set()
    assert {name for name, way in pickles if way == "cloudpickle"} == set(CASES)
    for (name, _), data in pickles.items():
        check(name, data)
        lister = ModuleLister(io.BytesIO(data))
        lister.modules = modules
        lister.load()
    return modules


def write(path):
    with open(path, "wb") as file:
        pickle.dump(dump_all(), file, protocol=4)
