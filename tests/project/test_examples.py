import re
import sys

from support import ROOT, docs, run, run_example


def test_the_readmes_example_prints_what_it_says(tmp_path):
    (code,) = docs.snippets(ROOT / "README.md")
    assert docs.run_program(code, tmp_path).stdout.splitlines() == re.findall("  # (.*)", code)


def test_the_demo_shows_a_hit_and_two_retraces_with_their_reasons():
    output = run_example("demo.py")
    assert re.findall(r"^    (hit|traced: .*)$", output, re.M) == [
        "traced: no entry for these arguments",
        "hit",
        "traced: batch: shape (8, 4) -> (9, 4)",
        "traced: hotscope.saving: False -> True",
        "hit",
    ]
    assert "checkpoint['weights']" in output and len(re.findall(r"\d ns ", output)) == 4


def test_the_audit_finds_the_stale_example_and_passes_its_cure():
    before, after = (
        run(sys.executable, "-m", "hotscope.audit", ROOT / "examples/stale" / name, check=False)
        for name in ("before.py", "after.py")
    )
    assert (before.stdout, before.returncode) == ("hello\n", 1)
    assert (after.stdout, after.returncode) == ("hallo\n", 0)
