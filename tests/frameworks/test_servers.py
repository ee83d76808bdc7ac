"""Real servers and event loops, on loopback."""

import asyncio
import time

import aiohttp.test_utils
import aiohttp.web
import fastapi
import httpx
import pytest
import uvloop
from support import ROOT, run_example, run_python, unique_name
from support.twins import Twins

import hotscope


def test_each_request_to_the_model_server_gets_its_own_precision():
    assert run_example("model_server.py").splitlines() == [
        "200 of 200 requests got their own precision",
        "3 kernels were compiled",
    ]


@pytest.mark.slow
def test_the_model_server_would_mix_requests_up_if_the_thread_owned_its_options():
    source = (ROOT / "examples" / "model_server.py").read_text()
    source = source.replace('name="model"', 'name="model", owner="thread"')
    assert int(run_python(source).stdout.split()[0]) < 200


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_each_request_to_aiohttp_has_its_own_value(run):
    twin, arrived = Twins(), []

    async def handle(request):
        with twin.scope(request.query["value"]):
            arrived.append(request)
            while len(arrived) < 20:
                await asyncio.sleep(0.001)
            return aiohttp.web.json_response([twin.get(), await asyncio.to_thread(twin.get)])

    async def ask(client, value):
        return await (await client.get("/", params={"value": value})).json()

    async def main():
        app = aiohttp.web.Application()
        app.router.add_get("/", handle)
        async with aiohttp.test_utils.TestClient(aiohttp.test_utils.TestServer(app)) as client:
            return await asyncio.gather(*(ask(client, i) for i in range(20)))

    assert run(main()) == [[str(i)] * 2 for i in range(20)]


PATCH, IMPORT = "gevent.monkey.patch_all()", "import hotscope, hotscope.concurrent"


@pytest.mark.parametrize("first", [PATCH, IMPORT], ids=["patched first", "imported first"])
@pytest.mark.parametrize("owner", [None, "context", "thread"])
def test_greenlets_keep_their_own_values_under_gevents_patches(owner, first):
    code = f"""
        import gevent, gevent.monkey
        {first}
        {IMPORT if first is PATCH else PATCH}
        import time

        var = hotscope.Var("var", "default", owner={owner!r})
        cached = hotscope.trace_cache(lambda: (time.sleep(0.001), var.get())[1])
        if var.owner == "thread":
            hotscope.concurrent.isolate_greenlets()

        def hold(value):
            inherited = var.get()
            with var.scope(value):
                time.sleep(0.001)
                return inherited, var.get(), cached(), cached()

        with var.scope("main's"):
            greenlets = gevent.joinall([gevent.spawn(hold, i) for i in range(3)], raise_error=True)
            print(sorted(greenlet.value for greenlet in greenlets), var.get(), hotscope.backend)
    """
    expected = [("default" if owner else "main's", i, i, i) for i in range(3)]
    assert run_python(code).stdout == f"{expected} main's {hotscope.backend}\n"


@pytest.mark.parametrize("owner", [None, "thread", "context"])
def test_a_def_dependency_of_fastapi_is_refused_with_a_remedy_that_works(owner, recwarn):
    var, errors = hotscope.Var(unique_name(), "default", owner=owner), []
    remedied = hotscope.Var(unique_name(), "default")
    app = fastapi.FastAPI()

    def on_the_pool(value: str):
        try:
            with var.scope(value):
                yield
        except hotscope.ScopeError as error:
            errors.append(str(error))

    async def in_the_task(value: str):
        with remedied.scope(value):
            yield

    @app.get("/", dependencies=[fastapi.Depends(on_the_pool), fastapi.Depends(in_the_task)])
    def bound():
        time.sleep(0.01)
        return remedied.get()

    @app.get("/later")
    def later():
        time.sleep(0.01)
        return var.get()

    async def main():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            for path in ("/", "/later"):
                answers = await asyncio.gather(
                    *(client.get(f"{path}?value={i}") for i in range(20))
                )
                seen.append([answer.json() for answer in answers])

    seen = []
    asyncio.run(main())
    assert seen == [[str(i) for i in range(20)], ["default"] * 20]
    assert errors and all("make it an `async def`" in error for error in errors)


def test_a_set_in_a_notebook_cell_that_awaits_is_lost_and_a_default_is_not(tmp_path):
    code = """
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        shell.run_cell("import asyncio, hotscope; v = hotscope.Var('v', 0, owner='context')")
        for change in ("v.set(1)", "_ = v.set_default(2)"):
            shell.run_cell(f"{change}; await asyncio.sleep(0)"), shell.run_cell("print(v.get())")
    """
    assert run_python(code, env={"IPYTHONDIR": str(tmp_path)}).stdout.split() == ["0", "2"]
