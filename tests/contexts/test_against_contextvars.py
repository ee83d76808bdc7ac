"""Random programs, in which each variable must read as its twin `ContextVar` does."""

import asyncio
import contextvars
import itertools
import random

import pytest
from support import on_new_thread, unique_name
from support.twins import Twins

import hotscope


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.twins = [Twins() for _ in range(7)]
        self.stack = hotscope.Stack(unique_name("stack"), owner="context")
        self.real_stack = contextvars.ContextVar("stack", default=())
        self.values = itertools.count()
        self.contexts = [contextvars.Context()]
        self.pending = []
        self.checks = 0

    def check(self):
        self.random.choice(self.twins).get()
        assert [twin.ours.get() for twin in self.twins] == [twin.real.get() for twin in self.twins]
        assert self.stack.get() == self.real_stack.get()
        assert self.stack.top(None) == (self.real_stack.get() or [None])[-1]
        self.checks += 1

    def assign(self):
        self.random.choice(self.twins).set(next(self.values))
        self.check()

    async def block(self, depth):
        for _ in range(self.random.randint(1, 3)):
            self.check()
            step = self.random.choice(self.STEPS) if depth else Program.sleep
            await step(self, depth - 1)
        self.check()

    async def sleep(self, depth):
        await asyncio.sleep(0)

    async def set(self, depth):
        self.assign()

    async def scope(self, depth):
        with self.random.choice(self.twins).scope(next(self.values)):
            await self.block(depth)

    async def scope_of_several(self, depth):
        values = {twin: next(self.values) for twin in self.random.sample(self.twins, 4)}
        tokens = [twin.real.set(value) for twin, value in values.items()]
        with hotscope.scope({twin.ours: value for twin, value in values.items()}):
            await self.block(depth)
        for token in tokens:
            token.var.reset(token)

    async def push(self, depth):
        item = next(self.values)
        token = self.real_stack.set((*self.real_stack.get(), item))
        with self.stack.push(item):
            await self.block(depth)
        self.real_stack.reset(token)

    async def overlapping_scopes(self, depth):
        first, second = (
            twin.scope(next(self.values)) for twin in self.random.sample(self.twins, 2)
        )
        for change in first.__enter__, second.__enter__:
            change()
            await self.block(depth)
        for scope in first, second:
            scope.__exit__(None, None, None)
            self.check()

    async def task(self, depth):
        self.pending.append(asyncio.create_task(self.block(depth)))

    async def gather(self, depth):
        await asyncio.gather(self.block(depth), self.block(depth))

    async def callback(self, depth):
        done = asyncio.get_running_loop().create_future()
        done.get_loop().call_soon(lambda: (done.set_result(None), self.assign()))
        await done

    async def to_thread(self, depth):
        await asyncio.to_thread(self.assign)

    async def keep_context(self, depth):
        self.contexts.append(contextvars.copy_context())

    async def run_in_kept_context(self, depth):
        context = self.random.choice(self.contexts)
        on_new_thread(context.run, self.assign)
        context.run(self.assign)

    STEPS = (
        *(sleep, set, scope, scope, scope_of_several, push, overlapping_scopes),
        *(task, gather, callback, to_thread, keep_context, run_in_kept_context),
    )

    async def main(self):
        failures = []
        asyncio.get_running_loop().set_exception_handler(lambda _, info: failures.append(info))
        while self.checks < 150:
            await self.block(4)
        while self.pending:
            await self.pending.pop()
        assert failures == []


@pytest.mark.parametrize("seed", range(25))
def test_a_variable_reads_as_a_real_one(seed):
    asyncio.run(Program(seed).main())
