from support import ROOT, docs, run_example


def test_the_demo_and_the_readme_tell_one_story():
    output = run_example("demo.py")
    before, after = docs.snippets(ROOT / "README.md")
    (report,) = docs.snippets(ROOT / "README.md", "text")
    assert f"--- before.py\n{before}\n{report}" in output
    assert output.endswith(
        f"{after}\n$ python -m hotscope.audit after.py\nhallo\nhotscope.audit: 0 stale, 0 at risk\n"
    )
