"""--recompute finds stale caches whatever state they read, and nothing else."""

import re
import sys
import textwrap

import pytest
from support.audit import audit, kinds, needs_fork

pytestmark = [needs_fork, pytest.mark.slow]

IMPORTS = """
import contextlib, contextvars, decimal, functools, locale, os, time, hotscope, hotscope.external
variable = contextvars.ContextVar("unit")
"""
# What a function returns, the change, and the state's name in the finding.
CHANGES = {
    "chdir": ("open('note').read()", "os.chdir('other')", "the working directory"),
    "tzset": (
        "time.localtime(0).tm_hour",
        "os.environ['TZ'] = 'FAR-5'; time.tzset()",
        "the time zone",
    ),
    "decimal": (
        "decimal.Decimal(1) / 3",
        "stack.enter_context(decimal.localcontext()).prec = 3",
        "decimal's setting 'prec'",
    ),
    "ContextVar": ("variable.get('m')", "variable.set('cm')", "the ContextVar 'unit'"),
    "locale": (
        "locale.nl_langinfo(locale.CODESET)",
        "locale.setlocale(locale.LC_ALL, 'C')",
        "the locale",
    ),
    "environment": (
        "dict(os.environ).get('UNIT')",
        "os.environ['UNIT'] = 'cm'",
        "os.environ['UNIT']",
    ),
}

UNSTEADY = "a second call gives another result, with no change in between"


def recomputed(folder, *parts, flags=(), env=None):
    code = "\n".join(map(textwrap.dedent, parts))
    return audit(folder, code, "--recompute", *flags, env=env)


def unchecked(result):
    rows = result.report["checked"]["recomputed"]["not_checked"]
    return {row["function"]: row["reason"] for row in rows}


@pytest.mark.parametrize("name", CHANGES)
def test_it_names_the_state_and_its_remedy_ends_the_case(tmp_path, name):
    expression, change, state = CHANGES[name]
    (tmp_path / "other").mkdir()
    (tmp_path / "note").write_text("here"), (tmp_path / "other/note").write_text("there")

    def run(decorator, first=""):
        code = f"""
            @{decorator}
            def f():
                {first}
                return {expression}

            stack = contextlib.ExitStack()
            for _ in range(300):
                f()
            os.environ["UNRELATED"] = "1"
            {change}
            print(f() == ({expression}))
        """
        return recomputed(tmp_path, IMPORTS, code, env={"TZ": "UTC", "LC_ALL": "C.UTF-8"})

    stale = run("functools.cache")
    assert (kinds(stale), stale.stdout, stale.returncode) == ({"f": "differs"}, "False\n", 1)
    (finding,) = stale.findings
    assert [one["name"] for one in finding["state"]] == [state]
    assert f"\ndiffers: lru_cache f (program.py:6), 1 hit\n    {state} was " in stale.stderr

    option = re.search(r"give it (\S+)", finding["remedy"])
    call = re.search(r"call (.*) in it", finding["remedy"])
    cured = run(f"hotscope.trace_cache({option[1] if option else ''})", call[1] if call else "")
    assert (cured.stdout, cured.returncode) == ("True\n", 0)


HIDDEN_STATE = """
    import functools, hotscope, threading, types
    state, local = types.SimpleNamespace(size=1, word="first secret"), threading.local()

    class Layer:
        __slots__ = ("sizes",)
        def __init__(self): self.sizes = {"in": [0, state.size]}

    class Model:
        @functools.cached_property
        def layer(self): return Layer()

    @hotscope.trace_cache
    def closure():
        word = state.word
        return lambda: word

    @functools.cache
    def long(): return [0] * 5000 + [state.size]
    @functools.cache
    def of_thread(): return getattr(local, "mode", None)
    @functools.cache
    def number(): return {"typed": (1,) if state.size == 1 else (1.0,), "chance": os.urandom(8)}

    import os
    model, local.mode = Model(), True
    def everything(): model.layer, closure(), long(), of_thread(), number()
    everything()
    state.size, state.word = 2, "second secret"
    (thread := threading.Thread(target=everything)).start()
    thread.join()
"""


def test_without_a_name_it_shows_the_part_that_differs(tmp_path):
    result = recomputed(tmp_path, HIDDEN_STATE)
    assert {row["function"]: tuple(row["result"].values()) for row in result.findings} == {
        "Model.layer": ("result.sizes['in'][1]", "1", "2"),
        "closure": ("result.<word>", "<str>", "another <str>"),
        "long": ("result[64:]", "<bytes>", "another <bytes>"),
        "of_thread": ("result", "True", "None"),
        "number": ("result['typed'][0]", "1", "1.0"),
    }
    assert "secret" not in result.stderr + (tmp_path / "report.json").read_text()


def test_the_remedies_for_state_without_a_name(tmp_path):
    code = """
        import functools
        size = 1

        @functools.cache
        def stale(): return size
        @functools.cache
        def passed(size): return size
        @functools.cache
        def cleared(): return size
        class Thing:
            deleted = functools.cached_property(lambda self: size)

        thing = Thing()
        for size in "ab":
            cleared.cache_clear()
            print(stale(), passed(size), cleared(), cleared(), thing.deleted, thing.deleted)
            del thing.deleted
    """
    result = recomputed(tmp_path, code, flags=["--show-values"])
    assert kinds(result) == {"stale": "differs"} and result.stdout.endswith("a b b b b b\n")
    assert "result is 'a', and a new call gives 'b'" in result.stderr
    assert re.search("pass it .* cache_clear", result.findings[0]["remedy"])
    assert recomputed(tmp_path, code, flags=["--ignore", "stale"]).returncode == 0


def test_a_stale_cache_inside_does_not_make_the_outer_one_look_right(tmp_path):
    code = """
        import functools, os
        @functools.cache
        def inner(): return os.path.abspath("x")
        @functools.cache
        def outer(): return [inner()]

        outer(), os.chdir(".."), outer()
    """
    (finding,) = recomputed(tmp_path, code).findings
    assert (finding["function"], finding["state"][0]["name"]) == ("outer", "the working directory")
    assert finding["remedy"].endswith("do the same for inner, which it calls")
    assert recomputed(tmp_path, code, flags=["--ignore", "the working*"]).findings == []

    call = re.search(r"call (\S+) in it", finding["remedy"])[1]
    cured = code.replace("functools.cache", "hotscope.trace_cache").replace("(): ", f"(): {call}; ")
    result = recomputed(tmp_path, IMPORTS, cured, "print(outer() == [os.path.abspath('x')])")
    assert (result.stdout, result.returncode) == ("True\n", 0)


def test_it_finds_what_a_worker_thread_read(tmp_path):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        @functools.cache
        def f():
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(os.getenv, "UNIT").result()

        f(), os.environ.update(UNIT="cm"), f()
    """
    assert kinds(recomputed(tmp_path, IMPORTS, code)) == {"f": "differs"}


def test_a_change_of_numpys_settings_and_its_remedy(tmp_path):
    code = """
        import numpy
        @functools.cache
        def f(): return numpy.geterr()["divide"]

        f(), numpy.seterr(divide="raise")
        print(f())
    """
    (finding,) = recomputed(tmp_path, IMPORTS, code).findings
    option = finding["remedy"].partition("give it ")[2]
    cured = code.replace("functools.cache", f"hotscope.trace_cache({option})")
    result = recomputed(tmp_path, IMPORTS, cured, flags=["--strict"])
    assert (result.stdout, result.returncode) == ("raise\n", 0)


SOUND = """
    import dataclasses, datetime, functools, itertools, numpy, os, random, threading, time, uuid
    counter, shared, generator = itertools.count(), [], numpy.random.default_rng(0)

    class Lazy:
        known = None
        def __eq__(self, other): return True
        def __repr__(self): raise SystemExit("the parent ran the program's code")

    def lazy():
        thing = Lazy()
        thing.known = len(shared)
        return thing

    def closure(x): return lambda: x

    makers = dict(
        chance=random.random, coin=lambda: random.random() < 0.5, seeded=generator.random,
        nan=lambda: [float("nan")], array=lambda: numpy.array([1, numpy.nan]), uuid=uuid.uuid4,
        closure=lambda: closure(object()), lock=threading.Lock, event=threading.Event,
        counter=lambda: next(counter), registry=dict, shared=lambda: shared, lazy=lazy,
        address=lambda: repr(object()), pid=os.getpid, now=datetime.datetime.now,
        second=lambda: int(time.time()), cls=lambda: type("New", (), {}),
    )
    cached = {}
    for name, make in makers.items():
        def function(make=make): return make()
        function.__qualname__ = name
        cached[name] = functools.cache(function)
        cached[name]()

    cached["registry"]()["key"] = 1
    cached["lock"]().acquire(), cached["event"]().set(), shared.append(1), time.sleep(1)
    cached["array"]()[0] = 5
    for function in cached.values():
        function()
    print(next(counter), generator.random() == numpy.random.default_rng(0).random(2)[1])
"""


def test_it_reports_no_sound_cache_and_changes_nothing(tmp_path):
    result = recomputed(tmp_path, SOUND, flags=["--strict"])
    assert (kinds(result), result.stdout, result.returncode) == ({}, "1 True\n", 0)
    assert result.report["checked"]["recomputed"]["caches"] + len(unchecked(result)) == 18
    assert set(unchecked(result).values()) == {UNSTEADY}
    assert not unchecked(result).keys() & {"nan", "array", "closure", "lock", "registry", "lazy"}


def test_what_a_second_call_or_a_fork_changes_by_itself_is_no_finding(tmp_path):
    code = """
        import asyncio, functools, io, os
        names = set()

        class Request:
            def __init__(self, data): self.stream = io.BytesIO(data)
            @functools.cached_property
            def body(self): return self.stream.read()

        @functools.cache
        def sets_up(name): return name not in names and not names.add(name)
        @functools.cache
        def has_loop():
            try: return bool(asyncio.get_running_loop())
            except RuntimeError: return False
        @functools.cache
        def partly(): return os.getppid(), os.getcwd()

        async def main():
            requests = [Request(b"data") for _ in range(5)]
            for _ in range(2):
                [(request.body, sets_up(i)) for i, request in enumerate(requests)]
                has_loop(), partly(), os.chdir("..")
        asyncio.run(main())
    """
    result = recomputed(tmp_path, code)
    assert kinds(result) == {"partly": "differs"}
    assert result.findings[0]["state"][0]["name"] == "the working directory"
    assert unchecked(result)["Request.body"] == unchecked(result)["sets_up"] == UNSTEADY


def test_it_sees_into_sets_keys_long_lists_and_extension_types_and_ends_on_cycles(tmp_path):
    code = """
        import enum, functools, os
        Side, start = enum.Enum("Side", "IN OUT"), os.getcwd()
        def side(): return Side.IN if os.getcwd() == start else Side.OUT

        @functools.cache
        def members(): return {(1, side())}
        @functools.cache
        def keys(): return {frozenset([side()]): 1}
        @functools.cache
        def long(): return [Side.IN] * 100 + [side()]
        @functools.cache
        def extension(): return ValueError(side())
        @functools.cache
        def graph():
            nodes = [{} for _ in range(70)]
            for node in nodes: node["edges"] = nodes[-2:]
            return nodes

        for _ in range(2):
            members(), keys(), long(), extension(), graph(), os.chdir("..")
    """
    result = recomputed(tmp_path, code)
    assert kinds(result) == dict.fromkeys(["members", "keys", "long", "extension"], "differs")
    assert "recomputed: 5 hits of 5 caches" in result.stderr


def test_an_uninitialized_array_is_no_finding(tmp_path):
    code = """
        import functools, numpy
        scratch = functools.cache(lambda: numpy.empty(5))
        for leftover in 1.5, 2.5:
            numpy.full(5, leftover)
            scratch()
    """
    assert kinds(recomputed(tmp_path, code)) == {}


def test_it_tells_hits_in_imports_from_those_that_it_had_no_time_for(tmp_path):
    (tmp_path / "library.py").write_text("import __main__; __main__.early(), __main__.early()")
    code = """
        import functools, hotscope.audit._budget as budget
        @functools.cache
        def early(): pass
        @functools.cache
        def late(): pass

        import library
        budget.CHECKS._free_seconds = -100
        late(), late()
    """
    assert unchecked(recomputed(tmp_path, code)) == {
        "early": "it was hit only during imports",
        "late": "no time was left for it",
    }


def test_a_second_change_of_one_kind_is_checked_too(tmp_path):
    code = """
        @functools.cache
        def f(): return variable.get("m")
        def helper(): return f()

        helper(), contextvars.ContextVar("other").set(1)
        for _ in range(20):
            helper()
        variable.set("cm"), helper()
    """
    assert kinds(recomputed(tmp_path, IMPORTS, code)) == {"f": "differs"}


SIDE_EFFECTS = """
    import ctypes, functools, mmap, os, socket, sqlite3, subprocess, sys
    libc, (near, far), memory = ctypes.CDLL(None), socket.socketpair(), mmap.mmap(-1, 1)
    log, source = open("log", "w"), open("program.py", "rb", buffering=0)
    os.mkfifo("pipe"), os.write(pipe := os.open("pipe", os.O_RDWR), b"abcdefg")

    @functools.cache
    def writes():
        with open("once", "a") as file: file.write("x")
    @functools.cache
    def writes_from_c():
        if (file := libc.creat(b"from_c", 0o600)) < 0: raise PermissionError
        libc.write(file, b"x", 1)
    @functools.cache
    def logs(): print("x", end="", file=log, flush=True)
    @functools.cache
    def removes(): os.remove("doomed")
    @functools.cache
    def prints(): print("x")
    @functools.cache
    def sends(): near.send(b"x")
    @functools.cache
    def connects(): sqlite3.connect("database").close()
    @functools.cache
    def starts(): subprocess.run([sys.executable, "-c", "print('started')"])
    @functools.cache
    def shares(): memory[0] += 1
    @functools.cache
    def drains(): return os.read(os.open("pipe", os.O_RDONLY), 1)
    @functools.cache
    def reads(): return len(open("program.py").read()), source.seek(1, 1) > 0

    for _ in range(2):
        open("doomed", "w").close()
        writes(), writes_from_c(), logs(), removes(), prints(), sends(), connects()
        sys.stdout.flush(), starts(), shares(), drains(), reads()
    print([open(name).read() for name in ("once", "from_c", "log", "doomed")])
    print(far.recv(9), memory[0], source.tell(), os.read(pipe, 9))
"""
NO_LANDLOCK = "import hotscope.audit._isolation as it; it._enter_landlock = lambda: False"


@pytest.mark.skipif(sys.platform != "linux", reason="only there is shared memory protected")
@pytest.mark.parametrize("setup", ["", NO_LANDLOCK], ids=["as it is", "without Landlock"])
def test_a_side_effect_happens_once_and_its_cache_is_said_to_be_unchecked(tmp_path, setup):
    result = recomputed(tmp_path, setup, SIDE_EFFECTS)
    assert result.stdout == "x\nstarted\n['x', 'x', 'x', '']\nb'x' 1 1 b'bcdefg'\n", result.stderr
    assert kinds(result) == {} and unchecked(result) == {
        "writes": "it writes files",
        "writes_from_c": "it raised PermissionError when called again",
        "logs": "it prints, or uses a file or connection that is open",
        "removes": "it writes files",
        "prints": "it prints, or uses a file or connection that is open",
        "sends": "it prints, or uses a file or connection that is open",
        "connects": "it opens a connection",
        "starts": "it starts a process",
        "drains": "it reads from a pipe",
        "shares": "it crashed in a forked process, or wrote to shared memory",
    }
    assert re.search(
        r"^not checked: lru_cache starts \(.*\): it starts a process$", result.stderr, re.M
    )


def test_a_cache_that_stalls_is_given_up_on_once(tmp_path):
    code = """
        import functools, threading, time
        lock, is_held = threading.Lock(), threading.Event()

        @functools.cache
        def f():
            with lock: return 1

        f()
        threading.Thread(target=lambda: (lock.acquire(), is_held.set())).start(), is_held.wait()
        f()
        import hotscope.audit._child
        hotscope.audit._child._fork = lambda: print("forked again")
        f(), f()
    """
    result = recomputed(tmp_path, code)
    assert (result.stdout, result.returncode) == ("", 0) and "stalled" in unchecked(result)["f"]


def test_the_program_notices_no_fork_and_its_objects_are_freed(tmp_path):
    code = """
        import contextvars, functools, gc, os, threading, warnings, weakref
        os.register_at_fork(before=lambda: print("before"), after_in_parent=lambda: print("after"))
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        variable = contextvars.ContextVar("request")

        class Thing:
            @functools.cached_property
            def family(self): return [self]
        @functools.cache
        def f(): return 1

        thing = Thing()
        token, reference = variable.set({"thing": thing}), weakref.ref(thing)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            f(), f(), thing.family, thing.family
        variable.reset(token)
        del thing, token
        gc.collect()
        print(caught, reference(), flush=True)
        warnings.simplefilter("ignore")
        os.wait() if os.fork() else os._exit(0)
    """
    result = recomputed(tmp_path, code)
    assert result.stdout == "[] None\nbefore\nafter\n"
    assert "recomputed: 2 hits of 2 caches; 0 had no hit" in result.stderr


def test_the_programs_tasks_do_not_come_to_share_a_decimal_context(tmp_path):
    code = """
        functools.cache(lambda: 1)()
        contextvars.copy_context().run(lambda: setattr(decimal.getcontext(), "prec", 3))
        print(decimal.getcontext().prec)
    """
    assert recomputed(tmp_path, IMPORTS, code).stdout == "28\n"


def test_the_programs_signal_handlers_act_as_without_the_audit(tmp_path):
    code = """
        import functools, os, signal, threading, hotscope.audit._child as child
        f, g = functools.cache(lambda: 1), functools.cache(functools.partial(abs, 1))
        signal.signal(signal.SIGCHLD, lambda *_: print("a child ended"))
        f(), f()
        (thread := threading.Thread(target=lambda: (g(), g()))).start(), thread.join()

        def time_out(*_): raise TimeoutError
        signal.signal(signal.SIGALRM, time_out)
        child._receive = lambda *_: signal.raise_signal(signal.SIGALRM)
        try: f()
        except TimeoutError: print("timed out")
    """
    result = recomputed(tmp_path, code)
    assert result.stdout == "timed out\n" and "SIGCHLD" in unchecked(result)["abs"]
