"""The audit finds a bare `tf.function` that traced what nothing follows."""

import pytest
from support.audit import audit

PROGRAM = """
    import hotscope, tensorflow as tf
    from hotscope.integrations.tensorflow import follow
    scale, followed = hotscope.Var("scale", 1), hotscope.Var("followed", 1)

    @tf.function
    def bare(x): return x * scale.get()
    @tf.function
    def fine(x): return x * followed.get()
    @hotscope.specialize(tf.function)
    def special(x): return x * scale.get()

    bare(1), special(1)
    follow(followed)
    for value in 1, 2:
        with scale.scope(value):
            print(int(bare(1)), int(fine(1)), int(special(1)))
"""


@pytest.mark.slow
def test_only_the_bare_function_is_at_risk(tmp_path):
    result = audit(tmp_path, PROGRAM)
    assert result.stdout == "1 1 1\n1 1 2\n", result.stderr
    traces = [f for f in result.findings if f["cache"] == "tf.function"]
    assert [(f["function"], f["kind"], f["line"]) for f in traces] == [("bare", "at risk", 6)]
