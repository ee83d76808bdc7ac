"""What the audit reports, and what it does not."""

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
    result = audit(folder, STALE_UNIT, "--track", "settings:get")
    assert (result.stdout, result.returncode) == ("m m\n", 1)
    remedy = "use @hotscope.trace_cache in place of lru_cache, "
    remedy += "and read through hotscope.tracked(settings.get)"
    assert result.stderr.splitlines() == [
        "hotscope.audit: 1 stale, 0 at risk",
        "",
        "stale: lru_cache label (program.py:3), 2 hits",
        "    settings.get('unit') was 'm', and is 'cm'",
        "    hit from program.py:9 in <module>",
        f"    remedy: {remedy}",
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
                "hit_from": ["program.py:9 in <module>"],
                "hides_reads": False,
                "remedy": remedy,
            }
        ],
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
    at_risk = "by_hand inner Thing.size sets_for_itself pins defaulted"
    assert kinds(result) == dict.fromkeys(at_risk.split(), "at risk")
    assert result.returncode == 0
    assert result.stderr.count("remedy:") == 4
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


def test_no_value_of_the_environment_is_shown_and_others_are_cut_to_a_line(folder):
    (folder / "secrets_of.py").write_text(
        "import os\nEARLY = [os.environ['TOKEN']]\nPLAIN = ['a\\n' * 500]\n"
        "def late(): return os.environ['PIN'] + '0'\n"
        "def early(): return EARLY[0]\ndef plain(*_): return PLAIN[0]\n"
    )
    code = """
        import functools, os, hotscope, secrets_of as s

        class Options(hotscope.Config, name="o"):
            pin: int = hotscope.option(0, env="PIN")

        @functools.cache
        def f():
            token = os.environ["TOKEN"]
            os.getenv("PIN"), s.late(), s.early(), Options().pin, s.plain(), s.plain([token])

        f()
        os.environ.update(TOKEN="second-secret", PIN="864")
        s.EARLY[0], s.PLAIN[0], Options().pin = "x second-secret", "b", 864
        del os.environ["TOKEN"]
        f()
    """
    flags = [f"--track=secrets_of:{name}" for name in ("late", "early", "plain")]
    result = audit(folder, code, *flags, env={"TOKEN": "first-secret", "PIN": "975"})
    states = result.findings[0]["state"]
    assert len(states) == 7 and max(len(state["then"]) for state in states) == 80
    everything = result.stderr + (folder / "report.json").read_text()
    assert not any(secret in everything for secret in ("-secret", "975", "864"))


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

        before = blocks_after(range(500))
        print(blocks_after(range(500, 5500)) - before)
    """
    result = audit(folder, code)
    assert kinds(result) == {"f": "at risk", "Thing.me": "at risk"}
    assert int(result.stdout) < 200
