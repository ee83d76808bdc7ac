from support import run_example


def test_the_demo_shows_a_save_that_other_threads_do_not_see():
    output = " ".join(run_example("demo.py").split())
    assert "exporting: [[1, 2, 3, 4]] on another thread: [[1, 2], [3, 4]]" in output
    assert output.count(" ns") == 3
