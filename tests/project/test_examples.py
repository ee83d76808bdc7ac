from support import run_example


def test_the_demo_tells_its_story():
    lines = [" ".join(line.split()) for line in run_example("demo.py").splitlines()]
    assert lines[2:7] == [
        "first call sum(table/0) + sum(table/1) traced (no entry for these arguments)",
        "second call sum(table/0) + sum(table/1) hit",
        "unread variable changed sum(table/0) + sum(table/1) hit",
        "exporting sum(table) traced (hotscope.saving: False -> True)",
        "another thread meanwhile sum(table/0) + sum(table/1) hit",
    ]
    assert [line.endswith(" ns") for line in lines[-3:]] == [True] * 3
