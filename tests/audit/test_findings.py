"""What the audit reports, and what it does not."""

import re

import pytest
from support.audit import audit, kinds

SETTINGS = """
STATE = {"unit": "m", "sizes": [1]}

def get(name):
    return STATE[name]

class Box:
    value = 1
    def method(self): return self.value
    @property
    def prop(self): return self.value
    @classmethod
    def of_class(cls): return cls.value
    @staticmethod
    def static(): return Box.value
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "settings.py").write_text(SETTINGS)
    return tmp_path


STALE_UNIT = """\
    import functools, settings

    @functools.lru_cache
    def label():
        return settings.get("unit")

    label(), label()
    settings.STATE["unit"] = "cm"
    print(label(), label())
"""


def test_a_stale_hit_is_still_returned_and_is_reported_once_in_full(folder):
    result = audit(folder, STALE_UNIT, "--track", "settings:get", "--show-values")
    assert (result.stdout, result.returncode) == ("m m\n", 1)
    remedy = "use @hotscope.trace_cache in place of lru_cache, "
    remedy += "and make every such read through hotscope.tracked(settings.get)"
    assert result.stderr.splitlines() == [
        "hotscope.audit: 1 stale, 0 at risk",
        "",
        "stale: lru_cache label (program.py:3), 2 hits",
        "    settings.get('unit') was 'm', and is 'cm'",
        "    hit from program.py:9 in <module>",
        f"    remedy: {remedy}",
        "",
        "checked: 1 cache, against hotscope's variables, tracked getters, os.environ, settings.get",
        "not checked: caches of other kinds, such as a dict",
    ]
    assert result.report == {
        "version": 1,
        "findings": [
            {
                "kind": "stale",
                "cache": "lru_cache",
                "function": "label",
                "module": "__main__",
                "file": "program.py",
                "line": 3,
                "count": 2,
                "state": [{"name": "settings.get('unit')", "then": "'m'", "now": "'cm'"}],
                "result": None,
                "hit_from": ["program.py:9 in <module>"],
                "filled_in_test": None,
                "hit_in_test": None,
                "hides_reads": False,
                "remedy": remedy,
            }
        ],
        "checked": {
            "caches": 1,
            "watched": ["hotscope's variables", "tracked getters", "os.environ", "settings.get"],
            "read_nothing_watched": 0,
            "recomputed": None,
        },
        "notes": [],
        "errors": [],
    }


def test_the_remedies_end_the_findings(folder):
    code = """
        import os, hotscope, settings
        get, getenv = hotscope.tracked(settings.get), hotscope.tracked(os.getenv)

        @hotscope.trace_cache
        def label():
            return get("unit") + getenv("SUFFIX", "")

        class Ruler:
            @property
            @hotscope.trace_cache(maxsize=None, weak=True)
            def label(self):
                return get("unit")

        label(), (ruler := Ruler()).label
        settings.STATE["unit"] = "cm"
        print(label(), ruler.label)
        os.environ["SUFFIX"] = "!"
        print(label())
    """
    result = audit(folder, code, "--strict", "--track", "settings:get")
    assert (result.stdout, result.returncode, result.findings) == ("cm cm\ncm!\n", 0, [])


@pytest.mark.parametrize("pattern", ["label", "__main__.*", "prog*.py", "settings.get", "unit"])
def test_ignore_takes_a_function_a_file_or_some_state(folder, pattern):
    result = audit(folder, STALE_UNIT, "--track=settings:get", "--ignore", pattern)
    assert (result.returncode, result.findings) == (0, [])


def test_the_remedy_for_each_kind_of_member_works_as_it_is_printed(folder):
    code = """
        import functools, hotscope
        from settings import Box
        box = Box()

        @functools.cache
        def method(): return box.method()
        @functools.cache
        def prop(): return box.prop
        @functools.cache
        def of_class(): return Box.of_class()
        @functools.cache
        def static(): return Box.static()

        for Box.value in 1, 2:
            print(method(), prop(), of_class(), static())
    """
    flags = [f"--track=settings:Box.{name}" for name in ("method", "prop", "of_class", "static")]
    cured = code.replace("functools.cache", "hotscope.trace_cache")
    for finding in audit(folder, code, *flags).findings:
        getter, name = finding["remedy"].partition("through ")[2], finding["function"]
        cured = cured.replace(f"Box.{name}()\n", f"{getter}()\n")
        cured = re.sub(rf"box\.{name}.*", f"{getter}(box)", cured)
    result = audit(folder, cured, *flags, "--strict")
    assert (result.stdout, result.returncode) == ("1 1 1 1\n2 2 2 2\n", 0), result.stderr


def test_ignore_ends_what_passes_for_stale_and_what_strict_would_fail_on(folder):
    code = """
        import functools, os, hotscope, settings

        @functools.cache
        def pins():
            before, settings.STATE["unit"] = settings.STATE["unit"], "m"
            try: return settings.get("unit")
            finally: settings.STATE["unit"] = before
        @functools.cache
        def threshold(is_short): return len(settings.get("unit")) < 5
        @functools.cache
        def copies(): return len(os.environ.copy())
        @hotscope.trace_cache
        def untracked(): return settings.get("unit")

        for settings.STATE["unit"] in "m", "cm":
            pins(), threshold(len(settings.get("unit")) < 5), copies(), untracked()
        os._exit(0)
    """
    flags = "--track=settings:get", "--strict"
    found = kinds(audit(folder, code, *flags))
    assert found == dict.fromkeys(["pins", "threshold", "untracked"], "stale") | {
        "copies": "at risk"
    }
    result = audit(folder, code, *flags, *(f"--ignore={name}" for name in found))
    assert (result.returncode, result.findings) == (0, [])


def test_ignore_sees_a_getters_other_arguments_only_under_show_values(folder):
    (folder / "settings.py").write_text("STATE = {'unit': 'm'}\nget = lambda *_: STATE['unit']")
    code = STALE_UNIT.replace('get("unit")', 'get("ruler", "unit")')
    flags = "--track=settings:get", "--ignore=*'ruler', 'unit')"
    assert kinds(audit(folder, code, *flags)) == {"label": "stale"}
    assert kinds(audit(folder, code, *flags, "--show-values")) == {}


def test_each_kind_of_cache_and_of_state(folder):
    code = """
        import functools, os, hotscope
        from settings import Box, STATE, get
        mode, box = hotscope.Var("mode", 1), Box()

        @functools.cache
        def variable(): return mode.get()
        @functools.lru_cache(2, typed=True)
        def unset(): return "LATER" in os.environ
        @functools.cache
        def in_place(): return len(get("sizes"))
        @functools.cache
        def method(): return box.method()
        @functools.cache
        def prop(): return box.prop
        @functools.cache
        def of_class(): return box.of_class()
        @functools.cache
        def static(): return box.static()
        @functools.cache
        def through_a_hit(): return variable(), unset()
        class Thing:
            @functools.cached_property
            def size(self): return mode.get()

        thing = Thing()
        def everything():
            variable(), unset(), in_place(), method(), prop(), of_class(), static()
            through_a_hit(), thing.size

        everything()
        os.environ["LATER"], Box.value = "1", 2
        STATE["sizes"].append(2)
        with mode.scope(2):
            everything()
    """
    names = "get", "Box.method", "Box.prop", "Box.of_class", "Box.static"
    result = audit(folder, code, *(f"--track=settings:{name}" for name in names))
    functions = "variable unset in_place method prop of_class static through_a_hit Thing.size"
    assert kinds(result) == dict.fromkeys(functions.split(), "stale")
    assert "mode was 1, and is 2" in result.stderr
    assert "os.environ['LATER'] was unset, and is set" in result.stderr


def test_what_is_right_is_never_stale(folder):
    (folder / "heavy.py").write_text("import os\nos.getenv('LEVEL')")
    code = """
        import functools, os, hotscope, settings
        from unittest import mock
        mode = hotscope.Var("mode", 1)

        @functools.cache
        def by_hand(key): return mode.get(), settings.get("unit")
        @functools.cache
        def inner(): return mode.get()
        @functools.cache
        def binds():
            with mode.scope(1):
                return mode.get(), inner()
        @functools.cache
        def sets_for_itself():
            os.environ["OWN"] = "1"
            try: return os.environ["OWN"]
            finally: del os.environ["OWN"]
        @functools.cache
        def pins():
            with mock.patch.dict(os.environ, LEVEL="1"):
                return os.environ["LEVEL"]
        @functools.cache
        def defaulted(key): return os.getenv("CASE", "a").lower()
        @functools.cache
        def imports(): import heavy
        @functools.cache
        def copies(): return len(os.environ.copy()), len({**os.environ}), len([*os.environ.items()])
        class Thing:
            @functools.cached_property
            def size(self): return mode.get()

        inner()
        thing, assigned = Thing(), Thing()
        assigned.size
        assigned.size = 1
        for value in (1, 1.0, 2, 1):
            os.environ["LEVEL"] = settings.STATE["unit"] = str(int(value))
            with mode.scope(value):
                by_hand((mode.get(), settings.get("unit")))
                binds(), sets_for_itself(), imports(), copies(), thing.size, assigned.size
                del thing.size
                pins(), defaulted(os.getenv("CASE", "a").lower())
            os.environ["CASE"] = "aA"[value == 1]
    """
    result = audit(folder, code, "--track", "settings:get")
    at_risk = "by_hand inner Thing.size sets_for_itself pins defaulted copies"
    assert kinds(result) == dict.fromkeys(at_risk.split(), "at risk")
    assert result.returncode == 0
    assert result.stderr.count("remedy:") == 5
    assert audit(folder, code, "--strict").returncode == 1


def test_an_lru_cache_that_hides_a_read_from_a_trace_cache(folder):
    code = """
        import functools, hotscope
        mode = hotscope.Var("mode", 1)

        @functools.cache
        def hiding(): return mode.get()
        @functools.cache
        def alone(): return mode.get()
        @hotscope.trace_cache
        def outer(): return hiding()

        alone(), alone(), hiding(), outer()
        with mode.scope(2):
            print(outer())
    """
    result = audit(folder, code)
    assert result.stdout == "1\n"
    hides = {f["function"]: f["hides_reads"] for f in result.findings}
    assert hides == {"hiding": True, "alone": False}
    assert "hide that from a trace_cache" in result.stderr


VALUES = r"""
    import dataclasses, enum, functools, os, settings
    Color = enum.Enum("Color", {"RED": "red secret", "BLUE": "blue secret"})

    @dataclasses.dataclass(frozen=True)
    class Login:
        word: str
        def __repr__(self): return f"\x1b[2J{self.word}\n"

    old = dict(none=None, size=1.5, color=Color.RED, text="a secret", login=Login("b secret"))
    new = dict(none=True, size=[2], color=Color.BLUE, text="c secret", login=Login("d secret"))

    @functools.cache
    def f():
        return os.getenv("TOKEN"), [settings.get(name, "e secret") for name in old]

    settings.STATE.update(old), f()
    settings.STATE.update(new), os.environ.update(TOKEN="f secret"), f()
"""


def test_a_value_shows_as_its_type_unless_it_is_a_number_a_constant_or_asked_for(folder):
    (folder / "settings.py").write_text("STATE = {}\ndef get(name, default): return STATE[name]")
    result = audit(folder, VALUES, "--track=settings:get", env={"TOKEN": "g secret"})
    assert [tuple(state.values()) for state in result.findings[0]["state"]] == [
        ("os.environ['TOKEN']", "set", "set to another value"),
        ("settings.get('none', ...)", "None", "True"),
        ("settings.get('size', ...)", "1.5", "<list>"),
        ("settings.get('color', ...)", "Color.RED", "Color.BLUE"),
        ("settings.get('text', ...)", "<str>", "another <str>"),
        ("settings.get('login', ...)", "<Login>", "another <Login>"),
    ]
    assert "secret" not in result.stderr + (folder / "report.json").read_text()

    shown = audit(
        folder, VALUES, "--track=settings:get", "--show-values", env={"TOKEN": "g secret"}
    )
    assert "os.environ['TOKEN'] was 'g secret', and is 'f secret'" in shown.stderr
    assert "d secret" in shown.findings[0]["state"][-1]["now"]


def test_the_programs_text_cannot_steer_a_terminal(folder):
    code = r"""
        import functools, hotscope
        mode = hotscope.Var("mode", 1)
        def f(): return mode.get()
        f.__qualname__ = "f\x1b[2J\nstale: forged"
        functools.cache(f)()
    """
    result = audit(folder, code)
    assert r"lru_cache f\x1b[2J\nstale: forged (" in result.stderr


def test_the_summary_says_how_many_caches_it_could_not_judge(folder):
    code = """
        import functools, os
        for read in (int, float, lambda: os.getenv("A")):
            functools.cache(read)()
        functools.cache(lambda: "never called")
    """
    lines = audit(folder, code, "--track=settings:get").stderr.splitlines()
    assert lines[-4].startswith("checked: 3 caches, against ")
    assert lines[-3].startswith("not checked: 2 of them read none of that; --recompute")


def test_a_getter_that_no_cache_called_is_noted(folder):
    result = audit(folder, "import settings; settings.get('unit')", "--track=settings:get")
    assert result.report["notes"] == ["no cached function called settings:get"]


def test_a_getter_is_watched_under_all_its_names(folder):
    (folder / "lib").mkdir()
    (folder / "lib/__init__.py").write_text("from settings import get\nfrom . import user")
    (folder / "lib/user.py").write_text(
        "import functools, settings\nfrom settings import get as alias\n"
        "@functools.cache\ndef one(): return settings.get('unit')\n"
        "@functools.cache\ndef other(): return alias('unit')\n"
    )
    code = """
        import lib, settings
        for settings.STATE["unit"] in "ab":
            lib.user.one(), lib.user.other()
    """
    result = audit(folder, code, "--track=lib:get", "--track=lib.user:alias")
    assert kinds(result) == {"one": "stale", "other": "stale"} and result.report["notes"] == []


def test_a_getter_that_the_library_tracks_itself_may_stay_on_the_command_line(folder):
    (folder / "lib.py").write_text("import hotscope\n@hotscope.tracked\ndef get(): return 1")
    code = "import hotscope, lib; hotscope.trace_cache(lambda: lib.get())()"
    result = audit(folder, code, "--track=lib:get", "--strict")
    assert (result.returncode, result.report["notes"]) == (0, [])


def test_the_remedy_covers_the_reads_that_have_not_changed_yet(folder):
    code = STALE_UNIT.replace("return ", "return __import__('os').getenv('A'), ")
    (finding,) = audit(folder, code, "--track=settings:get").findings
    assert finding["remedy"].endswith("tracked(os.getenv), hotscope.tracked(settings.get)")


def test_a_lazy_object_of_settings_is_watched_and_not_set_up_early(folder):
    (folder / "conf.py").write_text(
        "values = {}\n"
        "class Lazy:\n"
        "    __class__ = property(lambda self: values['class'])\n"
        "    def __getattr__(self, name): return values[name]\n"
        "settings = Lazy()\n"
    )
    code = """
        import functools, conf, hotscope
        get = READ

        @CACHE
        def debug(): return get("DEBUG")

        for conf.values["DEBUG"] in False, True:
            print(debug())
    """
    read = "lambda name: getattr(conf.settings, name)"
    result = audit(
        folder,
        code.replace("READ", read).replace("CACHE", "functools.cache"),
        "--track=conf:settings",
    )
    assert "conf.settings('DEBUG') was False, and is True" in result.stderr
    assert result.findings[0]["remedy"].endswith(f"hotscope.tracked({read})")
    cured = code.replace("READ", f"hotscope.tracked({read})").replace(
        "CACHE", "hotscope.trace_cache"
    )
    result = audit(folder, cured, "--track=conf:settings", "--strict")
    assert (result.stdout, result.returncode) == ("False\nTrue\n", 0)


def test_a_trace_cache_is_checked_for_what_it_read_untracked(folder):
    code = """
        import os, hotscope, settings
        getenv, everything = hotscope.tracked(os.getenv), hotscope.tracked(os.environ.copy)
        is_german = hotscope.tracked(lambda: os.getenv("LANGUAGE") == "de")
        mode = hotscope.Var("mode", 1)

        @hotscope.trace_cache
        def half(): return os.environ.get("LANGUAGE"), getenv("END")
        @hotscope.trace_cache
        def unchanged(): return settings.get("unit")
        @hotscope.trace_cache
        def lists(): return dict(os.environ).get("LANGUAGE")
        @hotscope.trace_cache
        def lists_tracked(): return everything() and dict(os.environ).get("LANGUAGE")
        @hotscope.trace_cache
        def reduces(): return is_german(), mode.get()
        @hotscope.trace_cache
        def around(): return reduces()
        @hotscope.trace_cache
        def on_purpose():
            with hotscope.untracked():
                return os.getenv("LANGUAGE")

        for os.environ["LANGUAGE"] in "en", "fr":
            half(), unchanged(), lists(), reduces(), around(), on_purpose()
            print(lists_tracked())
    """
    result = audit(folder, code, "--track=settings:get")
    assert kinds(result) == {"half": "stale", "unchanged": "at risk", "lists": "at risk"}
    assert result.stdout == "en\nfr\n" and result.returncode == 1
    assert {row["function"]: row["remedy"] for row in result.findings} == {
        "half": "make every such read through hotscope.tracked(os.getenv)",
        "unchanged": "make every such read through hotscope.tracked(settings.get)",
        "lists": "call hotscope.tracked(os.environ.copy)() in it",
    }


@pytest.mark.parametrize("result", ["get('unit')", "get('unit'), [self]"])
def test_the_remedy_for_a_cached_property_is_right_and_leaks_nothing(folder, result):
    code = f"""
        import functools, gc, hotscope, settings
        get = hotscope.tracked(settings.get)

        class Ruler:
            DECORATORS
            def label(self): return {result}

        ruler = Ruler()
        for settings.STATE["unit"] in "m", "c":
            print(ruler.label[0])
        del ruler
        gc.collect()
        print(sum(type(thing) is Ruler for thing in gc.get_objects()))
    """
    stale = audit(folder, code.replace("DECORATORS", "@functools.cached_property"))
    assert stale.stdout == "m\nm\n0\n"
    decorators = re.findall(r"@[\w.]+(?:\(.*?\))?", stale.findings[0]["remedy"])
    assert len(decorators) == (1 if "self" in result else 2)
    cured = audit(folder, code.replace("DECORATORS", "\n            ".join(decorators)), "--strict")
    assert (cured.stdout, cured.returncode) == ("m\nc\n0\n", 0)


def test_an_instance_is_freed_though_its_cached_property_read_its_own_getter(folder):
    code = """
        import functools, gc, settings
        class Image(settings.Box):
            @functools.cached_property
            def width(self): return self.prop * 10

        for _ in range(100):
            Image().width
        gc.collect()
        print(sum(type(thing) is Image for thing in gc.get_objects()))
    """
    assert audit(folder, code, "--track=settings:Box.prop").stdout == "0\n"


def test_the_work_grows_in_step_with_the_depth_of_a_recursion(folder):
    code = """
        import functools, os, sys
        def calls(depth):
            @functools.cache
            def fib(n): return os.getenv("A") or n if n < 2 else fib(n - 1) + fib(n - 2)
            events = []
            sys.setprofile(lambda *_: events.append(None))
            fib(depth)
            sys.setprofile(None)
            return len(events)
        calls(2)
        print(calls(50) / calls(10))
    """
    assert float(audit(folder, code).stdout) < 6.5


def test_memory_is_bounded_by_what_the_caches_hold(folder):
    code = """
        import functools, gc, os, sys

        @functools.lru_cache(8)
        def f(i): return os.getenv(f"V{i}")
        class Thing:
            @functools.cached_property
            def me(self): return self, os.getenv("V")

        def blocks_after(numbers):
            for i in numbers:
                f(i), Thing().me
            for _ in range(3):  # What a collection's callbacks release goes in the next.
                gc.collect()
            return sys.getallocatedblocks()

        before = blocks_after(range(1100))  # Python 3.10 optimizes a function at its 1,024th call.
        print(blocks_after(range(1100, 6100)) - before)
    """
    result = audit(folder, code)
    assert kinds(result) == {"f": "at risk", "Thing.me": "at risk"}
    assert int(result.stdout) < 1000  # far less than one a call
