"""The ways to change a variable, and random programs that mix them with a compiler's transforms."""

import asyncio

import hotscope
import hotscope.concurrent

from . import on_new_thread


def by_scope(variable, value, function):
    with variable.scope(value):
        return function()


def by_set(variable, value, function):
    return hotscope.propagate(lambda: variable.set(value) or function(), only=[])()


def by_default_from_another_thread(variable, value, function):
    previous = on_new_thread(variable.set_default, value)
    try:
        return function()
    finally:
        variable.set_default(previous)


def by_snapshot(variable, value, function):
    return by_scope(variable, value, hotscope.snapshot).run(function)


def by_snapshot_on_a_pool_thread(variable, value, function):
    return on_new_thread(by_scope(variable, value, lambda: hotscope.propagate(function)))


def by_isolated_generator(variable, value, function):
    @hotscope.isolated
    def steps():
        variable.set(value)
        yield
        yield function()

    next(generator := steps())
    return next(generator)


def by_isolated_task(variable, value, function):
    async def work(own, action):
        with variable.scope(own):
            await asyncio.sleep(0)
            return action()

    async def main():
        with hotscope.concurrent.isolate_tasks():
            return await asyncio.gather(work(value, function), work(variable.get(), int))

    return asyncio.run(main())[0]


# Those that a traced function can use, since they stay on its thread and end before it does.
INNER_WAYS = [by_scope, by_set, by_snapshot, by_isolated_generator]
WAYS = [*INNER_WAYS, by_default_from_another_thread, by_snapshot_on_a_pool_thread, by_isolated_task]


def random_program(randomly, variables, transforms, ways=INNER_WAYS, size=4):
    """Return a function of one number, and its twin that uses no compiler.

    `transforms` has pairs that each wrap a function: with the compiler, and to the same effect
    without. Parts are shared, so inner caches meet them again under other values.
    """
    parts = [(lambda x, v=variable: x * v.get() + 1,) * 2 for variable in variables]
    for _ in range(size):
        first, second = parts[-1], randomly.choice(parts)
        transform, way = randomly.choice(transforms), randomly.choice(ways)
        change = way, randomly.choice(variables), float(randomly.randint(1, 3))
        wrapped = [wrap(function) for wrap, function in zip(transform, first, strict=True)]
        shape = randomly.choice([_plainly, _changed, _both_ways])
        parts.append(tuple(shape(f, g, *change) for f, g in zip(wrapped, second, strict=True)))
    return parts[-1]


def _plainly(function, other, *change):
    return lambda x: function(x) + other(x)


def _changed(function, other, way, variable, value):
    return lambda x: way(variable, value, lambda: function(x)) + other(x)


def _both_ways(function, other, way, variable, value):
    return lambda x: way(variable, value, lambda: function(x)) + 2 * function(x)


def assert_follows(randomly, variables, compiled, plain, x, rounds=6):
    for _ in range(rounds):
        outer, inner = randomly.choice(WAYS), randomly.choice(INNER_WAYS)
        first, second = ((variable, float(randomly.randint(1, 3))) for variable in variables)

        def both(inner=inner, second=second):
            return inner(*second, lambda: (float(compiled(x)), float(plain(x))))

        got, expected = outer(*first, both)
        assert abs(got - expected) <= 1e-4 * abs(expected)
