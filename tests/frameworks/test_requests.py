"""Variables with no owner, in a real server and a real notebook kernel."""

import asyncio
import contextlib

import anyio
import fastapi
import httpx
import pytest
import uvloop
from jupyter_client.manager import start_new_kernel
from support import on_new_thread, run_python, unique_name

import hotscope


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_each_request_to_fastapi_has_its_own_values_over_those_of_start_up(run):
    class Options(hotscope.Config, name=unique_name()):
        tenant: str = "nobody"
        region: str = "nowhere"

    options, app, arrived = Options(), fastapi.FastAPI(), []
    label = hotscope.trace_cache(lambda: f"{options.tenant} in {options.region}")

    async def bind(tenant: str):
        with options.scope(tenant=tenant):
            yield

    @app.get("/async", dependencies=[fastapi.Depends(bind)])
    async def in_task():
        arrived.append(None)
        while len(arrived) < 10:
            await asyncio.sleep(0.001)
        return label()

    @app.get("/sync", dependencies=[fastapi.Depends(bind)])
    def on_worker():
        tenant, options.tenant = options.tenant, "left behind"
        return tenant

    @app.get("/unbound")
    def unbound():
        return options.tenant

    @app.get("/set")
    async def set_without_boundary():
        options.tenant = "leaked"

    async def main():
        options.region = "eu"
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:

            async def ask(path):
                calls = (client.get(path, params={"tenant": i}) for i in range(10))
                return [response.json() for response in await asyncio.gather(*calls)]

            assert await ask("/async") == [f"{i} in eu" for i in range(10)]
            assert await ask("/sync") == list(map(str, range(10)))
            assert await ask("/unbound") == ["nobody"] * 10
            with pytest.raises(hotscope.ScopeError, match="start-up code"):
                await asyncio.create_task(client.get("/set"))

    on_new_thread(lambda: run(main()))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_anyios_first_task_sets_for_the_thread(backend):
    var = hotscope.Var(unique_name(), 0)

    async def set_up():
        var.set(1)

    assert on_new_thread(lambda: anyio.run(set_up, backend=backend) or var.get()) == 1


def test_gevents_hub_is_no_other_request_to_a_followed_variable():
    code = """
        import gevent, hotscope
        from hotscope._compilers.following.switches import keep_on_thread

        keep_on_thread(var := hotscope.Var("var", 0))

        def handle():
            try:
                with var.scope(1):
                    gevent.sleep(0.01)
            except hotscope.ScopeError:
                return "raised"

        print(gevent.spawn(handle).get(), *[g.get() for g in [*map(gevent.spawn, [handle] * 2)]])
    """
    assert run_python(code).stdout == "None raised raised\n"


CELLS = {
    "import asyncio, contextvars, hotscope; v = hotscope.Var('v', 0); v.set(1)": "",
    "print(v.get()); v.set(2); await asyncio.sleep(0)": "1",
    "print(v.get()); (scope := v.scope(3)).__enter__(); await asyncio.sleep(0)": "2",
    "print(v.get()); scope.__exit__(None, None, None)": "3",
    "contextvars.copy_context().run(v.set, 4); print(v.get())": "2",
    "async def task(n):\n with v.scope(n):\n  await asyncio.sleep(0)\n  return v.get()": "",
    "print(await asyncio.gather(task(5), task(6)), v.get())": "[5, 6] 2",
}


@pytest.mark.slow
def test_a_notebooks_cells_share_the_thread_and_their_tasks_do_not():
    def output_of(source):
        texts = []
        reply = client.execute_interactive(
            source, output_hook=lambda sent: texts.append(sent["content"].get("text")), timeout=60
        )
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(filter(None, texts)).strip()

    manager, client = start_new_kernel()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(manager.shutdown_kernel, now=True)
        cleanup.callback(client.stop_channels)
        assert {source: output_of(source) for source in CELLS} == CELLS
