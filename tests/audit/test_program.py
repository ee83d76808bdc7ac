"""The program behaves as it does without the audit, and bad commands are refused."""

import os
import signal
import sys
import textwrap

import pytest
from support import run, run_python
from support.audit import audit, kinds

AUDIT = sys.executable, "-m", "hotscope.audit"
WHERE_AM_I = """
import __main__, sys
print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
print(vars(__main__) is globals(), type(__loader__).__name__, __doc__)
"""


@pytest.mark.parametrize(
    "command",
    [["app/tool.py"], ["-m", "app.tool"], ["-mapp"], ["app"]],
    ids=["script", "module", "package", "folder"],
)
def test_its_arguments_path_and_main_module(tmp_path, command):
    (tmp_path / "app").mkdir()
    for name in ("tool.py", "__main__.py"):
        (tmp_path / "app" / name).write_text(WHERE_AM_I)
    command = [*command, "--strict", "-m", "--json", "--"]
    plain = run(sys.executable, *command, cwd=tmp_path).stdout
    assert run(*AUDIT, "--ignore", "-", *command, cwd=tmp_path).stdout == plain


def both(folder, code):
    audited = audit(folder, code)
    return audited, run(sys.executable, "program.py", cwd=folder, check=False)


def test_its_caches_keys_and_warnings(tmp_path):
    code = """
        import copy, functools, inspect, os, sys, pickle, warnings, hotscope
        mode = hotscope.Var("mode", 1)

        @functools.lru_cache(2)
        def f(x, y=0):
            "The doc."
            warnings.warn("old", stacklevel=2)
            return 1 / x, os.getenv("HOME"), mode.get()

        @functools.cache
        def depth(n): return n and depth(n - 1) + 1

        @functools.cache
        def opens(): (scope := mode.scope(5)).__enter__(); return scope

        class Counted(functools.cached_property):
            __hash__ = None
            def __get__(self, instance, owner):
                print("asked")
                return super().__get__(instance, owner)

        class Thing:
            counted = Counted(lambda self: mode.get())
            @functools.lru_cache
            def method(self): return os.getenv("HOME")
            @functools.cached_property
            def size(self):
                "Its doc."
                return mode.get()

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for x in (1, 1.0, 2, 3, 1, 0, []):
                try: print(f(x), f.cache_info())
                except Exception as error: print(repr(error))
            with hotscope.record() as reads:
                f(7)
        print([(w.filename, w.lineno) for w in caught], reads.key().digest(), reads.variables)
        print(type(f), f.cache_parameters(), f.__doc__, inspect.signature(f), sorted(vars(f))[:3])
        print(pickle.loads(pickle.dumps(f)) is copy.deepcopy(f) is f)
        print(f.__wrapped__.__code__.co_name)
        sys.setrecursionlimit(1001), print(sys.getrecursionlimit())
        print(f.cache_clear(), f.cache_info())
        print(depth(50 if sys.version_info[:2] == (3, 12) else 400))
        thing = Thing()
        print(thing.counted, thing.counted)
        print(thing.method(), thing.size, thing.size, vars(thing), Thing.size.__doc__)
        print(vars(pickle.loads(pickle.dumps(thing))))
        print(isinstance(Thing.size, functools.cached_property))
        thing.size = 9
        print(thing.size, delattr(thing, "size"), vars(thing))
        print(opens() and mode.get(), opens().__exit__(None, None, None), mode.get())
    """
    audited, plain = both(tmp_path, code)
    assert (plain.returncode, audited.returncode) == (0, 0), plain.stderr + audited.stderr
    assert audited.stdout == plain.stdout


STALE = """
import atexit, functools, os, signal, sys, threading, time
f = functools.cache(lambda: os.getenv("MODE"))
f()
os.environ["MODE"] = "other"
"""


@pytest.mark.parametrize(
    "ending",
    [
        "f(); sys.exit(3)",
        "f(); sys.exit('a message')",
        "f(); 1 / 0",
        "f(); signal.signal(2, signal.default_int_handler); signal.raise_signal(signal.SIGINT)",
    ],
)
def test_the_report_follows_a_failure_whose_status_and_traceback_stay(tmp_path, ending):
    audited, plain = both(tmp_path, STALE + ending)
    assert audited.returncode == plain.returncode != 0
    assert "stale: " in audited.stderr and plain.stderr in audited.stderr
    assert audited.stderr.count("Traceback") == plain.stderr.count("Traceback")
    if "SIGINT" in ending and os.name == "posix":
        assert audited.returncode == -signal.SIGINT


@pytest.mark.parametrize(
    "ending",
    [
        "f(); sys.exit()",
        "f(); sys.stderr.close()",
        "atexit.register(lambda: print(f()))",
        "threading.Thread(target=lambda: (threading.main_thread().join(), print(f()))).start()",
    ],
)
def test_the_report_waits_for_threads_and_exit_handlers(tmp_path, ending):
    audited, plain = both(tmp_path, STALE + ending)
    assert (kinds(audited), audited.returncode) == ({"<lambda>": "stale"}, 1)
    assert audited.stdout == plain.stdout


def test_a_read_on_another_thread_is_not_the_calls(tmp_path):
    code = """
        import functools, os, threading

        @functools.cache
        def waits():
            (thread := threading.Thread(target=os.getenv, args=["MODE"])).start()
            thread.join()

        waits()
    """
    assert kinds(audit(tmp_path, code)) == {}


def test_child_processes_run_and_are_said_to_be_unaudited(tmp_path):
    code = """
        import functools, multiprocessing, os

        @functools.cache
        def double(x): return 2 * x

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(double, [1, 2]), flush=True)
            if hasattr(os, "fork") and os.fork():
                os.wait()
    """
    result = audit(tmp_path, code)
    assert result.stdout == "[2, 4]\n" and result.stderr.count("hotscope.audit: 0 stale") == 1
    assert "note: child processes were not audited" in result.stderr


@pytest.mark.slow
def test_a_test_suite_and_the_note_on_xdist(tmp_path):
    tests = STALE + "def test_it(): assert f() is None"
    (tmp_path / "test_it.py").write_text(textwrap.dedent(tests))
    result = run(*AUDIT, "-m", "pytest", "-q", cwd=tmp_path, check=False)
    assert "1 passed" in result.stdout and result.returncode == 1
    assert "hit from test_it.py:6 in test_it" in result.stderr and "note:" not in result.stderr
    assert "without -n" in run(*AUDIT, "-m", "pytest", "-n", "1", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "name a script"),
        ("-m", "name a script"),
        ("--stric ok.py", "unrecognized arguments: --stric"),
        ("missing.py", "missing.py"),
        ("-m json.missing", "no module named 'json.missing'"),
        ("--track os.getenv ok.py", "is not MODULE:NAME"),
        ("--track os:nothing ok.py", "has no attribute 'nothing'"),
        ("--track os:sep ok.py", "it is a str"),
        ("--track csv:nothing ok.py", "cannot track csv:nothing"),
        ("--track no.such:get ok.py", "no module named 'no.such'"),
        ("--json ok.py ok.py", "would overwrite the script"),
        ("--track __main__:get ok.py", "a module that the program imports"),
        ("--json nowhere/report.json ok.py", "report.json"),
    ],
)
def test_a_bad_command_is_refused(tmp_path, words, message):
    (tmp_path / "ok.py").write_text("import csv")
    result = run(*AUDIT, *words.split(), cwd=tmp_path, check=False)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr


def test_a_tracked_module_that_was_never_imported_is_reported(tmp_path):
    result = audit(tmp_path, "", "--track", " wave : open ")
    assert result.returncode == 0 and "note: wave was never imported" in result.stderr


def test_importing_it_changes_nothing_and_hotscope_does_not():
    code = """
        import functools, sys, hotscope
        assert "hotscope.audit" not in sys.modules
        stock = functools.lru_cache
        import hotscope.audit.__main__
        print(functools.lru_cache is stock, [n for n in vars(hotscope.audit) if n[0] != "_"])
    """
    assert run_python(code).stdout == "True []\n"
