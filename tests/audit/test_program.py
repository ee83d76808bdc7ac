"""The program behaves as it does without the audit, and bad commands are refused."""

import json
import os
import re
import signal
import sys
import textwrap

import pytest
from support import ROOT, run, run_python
from support.audit import audit, kinds, needs_fork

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


def both(folder, code, *flags):
    audited = audit(folder, code, *flags)
    return audited, run(sys.executable, "program.py", cwd=folder, check=False)


@pytest.mark.parametrize("flags", [[], pytest.param(["--recompute"], marks=needs_fork)])
def test_its_caches_keys_and_warnings(tmp_path, flags):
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
    audited, plain = both(tmp_path, code, *flags)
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
        "f(); os._exit(0)",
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


def test_the_same_work_is_audited_on_threads(tmp_path):
    code = "from multiprocessing.pool import ThreadPool\nThreadPool(1).apply(f)"
    result = audit(tmp_path, STALE + code)
    assert (kinds(result), result.report["notes"]) == ({"<lambda>": "stale"}, [])


SUITE = """
import functools, os
f = functools.cache(lambda: os.getenv("MODE"))
def test_fills(): f()
def test_hits(monkeypatch):
    monkeypatch.setenv("MODE", "other")
    assert f() is None
"""


@pytest.mark.slow
@needs_fork
def test_the_manuals_command_names_both_tests_though_the_project_uses_xdist(tmp_path):
    (tmp_path / "test_it.py").write_text(SUITE + "import mylib.config")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = -n 2 --dist loadfile")
    (tmp_path / "mylib").mkdir()
    (tmp_path / "mylib/config.py").write_text("def get(): pass")
    command = re.search(r"^python (.* -m pytest.*)", (ROOT / "docs/audit.md").read_text(), re.M)[1]
    result = run(sys.executable, *command.split(), cwd=tmp_path, check=False)
    assert "2 passed" in result.stdout and result.returncode == 1 and "xdist" not in result.stderr
    assert (
        "    filled in test_it.py::test_fills\n    hit in test_it.py::test_hits\n"
        "    hit from test_it.py:7 in test_hits\n"
    ) in result.stderr


@pytest.mark.slow
def test_under_xdist_it_says_so_and_strict_fails(tmp_path):
    (tmp_path / "test_it.py").write_text(SUITE)
    for flags, status, kind in ([], 0, "note"), (["--strict"], 2, "error"):
        result = run(*AUDIT, *flags, "-m", "pytest", "-n", "1", cwd=tmp_path, check=False)
        assert result.returncode == status and re.search(f"^{kind}: .*-n 0$", result.stderr, re.M)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-p xdist -n 1 -n 0", ""])
def test_strict_passes_with_no_workers_or_no_xdist(tmp_path, options):
    (tmp_path / "test_it.py").write_text("def test_it(): pass")
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = run(*AUDIT, "--strict", "-m", "pytest", *options.split(), cwd=tmp_path, env=env)
    assert "1 passed" in result.stdout and "xdist" not in result.stderr


def test_a_trace_cache_behaves_as_ever(tmp_path):
    code = """
        import copy, inspect, os, pickle, hotscope
        mode = hotscope.Var("mode", 1)

        @hotscope.trace_cache(key=hotscope.signature_of)
        def f(batch):
            "The doc."
            return len(batch), mode.get(), os.getenv("A")

        class Thing:
            @hotscope.trace_cache(weak=True)
            def method(self): return os.getenv("A")
            @hotscope.trace_cache
            @classmethod
            def name(cls): return cls.__name__

        print(f([1]), f([1]), f([2]), f.explain(), f.cache_info(), f.__doc__, inspect.signature(f))
        with hotscope.record() as reads:
            f([1])
        print(reads.key().digest(), pickle.loads(pickle.dumps(f)) is copy.deepcopy(f) is f)
        print(Thing().method(), Thing.method.cache_info(), Thing.name())
        for bad in (lambda: f({1}), lambda: hotscope.trace_cache(lambda: (yield))):
            try: bad()
            except TypeError as error: print(error)
    """
    audited, plain = both(tmp_path, code)
    assert audited.stdout == plain.stdout and plain.returncode == 0


@pytest.mark.parametrize("command", [["main.py"], ["-m", "main"]])
def test_its_own_modules_win_over_those_that_the_audit_uses(tmp_path, command):
    names = "resource", "locale", "json", "argparse"
    for name in names:
        (tmp_path / f"{name}.py").write_text("MINE = 1")
    (tmp_path / "main.py").write_text(f"print([hasattr(__import__(n), 'MINE') for n in {names}])")
    plain = run(sys.executable, *command, cwd=tmp_path).stdout
    assert run(*AUDIT, "--json=r", *command, cwd=tmp_path).stdout == plain and "True" in plain


def test_a_module_in_a_namespace_package(tmp_path):
    (tmp_path / "project/scripts").mkdir(parents=True)
    (tmp_path / "project/__init__.py").touch()
    (tmp_path / "project/scripts/train.py").write_text("print('ran')")
    result = run(
        *AUDIT, "--track=project.scripts.train:get", "-m", "project.scripts.train", cwd=tmp_path
    )
    assert result.stdout == "ran\n" and "train was never imported" in result.stderr


def test_an_error_that_the_program_caught_does_not_come_back(tmp_path):
    code = """
        import functools, os
        @functools.cache
        def f(name):
            try: return os.getenv(name)
            except TypeError: return "default"
        print(f(None), f(None))
    """
    assert kinds(result := audit(tmp_path, code)) == {"f": "at risk"}
    assert result.stdout == "default default\n"


@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="its limit on recursion in C is fixed")
def test_a_thread_recurses_as_deep_as_without_the_audit(tmp_path):
    code = """
        import functools, sys, threading
        sys.setrecursionlimit(20000)
        @functools.cache
        def f(n): return n and f(n - 1) + 1
        for size in 0, 2**20:
            print(threading.stack_size(size))
            is_small = size or sys.version_info >= (3, 12) or sys.platform != "linux"
            depth = 400 if is_small else 9000
            (thread := threading.Thread(target=lambda: print(f(depth), f.cache_clear()))).start()
            thread.join()
    """
    audited, plain = both(tmp_path, code)
    assert (audited.stdout, audited.returncode) == (plain.stdout, 0) and "400" in plain.stdout


def test_the_report_lands_in_no_file_of_the_programs(tmp_path):
    code = """
        import os
        os.closerange(3, 256)
        files = [open(name, "w") for name in ("data.txt", "out.json")]
        for file in files:
            file.write("mine"), file.flush()
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(code))
    result = run(*AUDIT, "--json", "out.json", "program.py", cwd=tmp_path, check=False)
    assert [(tmp_path / name).read_text() for name in ("data.txt", "out.json")] == ["mine"] * 2
    assert result.returncode == 2 and "out.json, which is not a report" in result.stderr


@pytest.mark.parametrize("words", [["killed.py"], ["missing.py"], ["--stric", "killed.py"]])
def test_an_old_report_does_not_outlive_a_new_run(tmp_path, words):
    assert audit(tmp_path, "").report["errors"] == []
    (tmp_path / "killed.py").write_text("import os; os.kill(os.getpid(), 15)")
    assert run(*AUDIT, "--json", "report.json", *words, cwd=tmp_path, check=False).returncode
    assert "before it could report" in (tmp_path / "report.json").read_text()


def test_the_json_takes_the_place_of_another_file_once_that_is_deleted_or_empty(tmp_path):
    (file := tmp_path / "report.json").write_text('{"mine": 1}')
    result = run(*AUDIT, "--json", file, "-m", "this", check=False)
    assert (result.returncode, file.read_text()) == (2, '{"mine": 1}')
    for clear in (file.unlink, lambda: file.write_text("")):
        clear()
        result = audit(tmp_path, "")
        assert (result.returncode, result.report["errors"]) == (0, [])


def test_the_json_can_go_to_standard_output(tmp_path):
    (tmp_path / "program.py").write_text(STALE + "print(f())")
    result = run(*AUDIT, "--json", "-", "program.py", cwd=tmp_path, check=False)
    assert json.loads(result.stdout.removeprefix("None\n"))["findings"][0]["kind"] == "stale"
    assert os.listdir(tmp_path) == ["program.py"]


def test_without_recompute_it_needs_nothing_that_windows_lacks(tmp_path):
    (tmp_path / "program.py").write_text(STALE + "f()")
    code = """
        import os, runpy, select, signal, sys
        for module, names in (
            (os, "fork register_at_fork wait4 waitid"),
            (signal, "pthread_sigmask alarm SIGALRM SIGCHLD SIGKILL"),
            (select, "poll"),
        ):
            for name in names.split():
                vars(module).pop(name, None)
        sys.modules.update(resource=None, fcntl=None)
        sys.platform = sys.platform.replace("linux", "other")
        runpy.run_module("hotscope.audit", run_name="__main__")
    """
    command = sys.executable, "-c", textwrap.dedent(code), "program.py"
    assert "hotscope.audit: 1 stale" in run(*command, cwd=tmp_path, check=False).stderr


def test_recompute_is_refused_without_fork(tmp_path):
    code = """
        import os, runpy, sys
        vars(os).pop("fork", None)
        sys.argv[1:] = "--recompute", "-m", "this"
        runpy.run_module("hotscope.audit", run_name="__main__")
    """
    result = run_python(code, check=False)
    assert (result.returncode, result.stdout) == (2, "") and "needs os.fork" in result.stderr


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
        ("--json ok.py data.csv", "ok.py, which is not a report"),
        ("--track __main__:get ok.py", "a module that the program imports"),
        ("--json nowhere/report.json ok.py", "report.json"),
    ],
)
def test_a_bad_command_is_refused(tmp_path, words, message):
    (tmp_path / "ok.py").write_text("import csv")
    result = run(*AUDIT, *words.split(), cwd=tmp_path, check=False)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr
    assert (tmp_path / "ok.py").read_text() == "import csv"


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
