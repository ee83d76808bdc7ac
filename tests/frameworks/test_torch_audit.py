"""The audit finds a checkpoint that recomputed under other values."""

import pytest
from support.audit import audit

PROGRAM = """
    import hotscope, torch
    from torch.utils.checkpoint import checkpoint
    from hotscope.integrations.torch import install
    scale = hotscope.Var("scale", 1.0)

    def forgotten(x): return (x * scale.get()).sin()
    def installed(x): return (x * scale.get()).sin()

    def is_right(layer, reentrant):
        x = torch.ones(1, requires_grad=True)
        with scale.scope(2.0):
            y = checkpoint(layer, x, use_reentrant=reentrant)
        y.backward()
        return torch.allclose(x.grad, 2 * torch.tensor(2.0).cos())

    print(is_right(forgotten, False), is_right(forgotten, True))
    install()
    print(is_right(installed, False), is_right(installed, True))
    compiled = torch.compile(
        lambda x: checkpoint(installed, x, use_reentrant=False), backend="eager", fullgraph=True
    )
    print(compiled(torch.zeros(1, requires_grad=True)).item())
"""


@pytest.mark.slow
def test_it_is_stale_until_install(tmp_path):
    result = audit(tmp_path, PROGRAM)
    assert result.stdout == "False False\nTrue True\n0.0\n", result.stderr
    stale = [(f["function"], f["count"]) for f in result.findings if f["kind"] == "stale"]
    assert stale == [("forgotten", 2)]
    assert "scale was 2.0, and is 1.0" in result.stderr


@pytest.mark.slow
def test_a_getter_is_cured_by_calling_it_outside(tmp_path):
    program = """
        import hotscope, torch
        from torch.utils.checkpoint import checkpoint
        settings = {}

        @hotscope.tracked
        def scale(): return settings["scale"]
        def inside(x): return (x * scale()).sin()
        def outside(x, scale): return (x * scale).sin()

        for layer, more in (inside, lambda: ()), (outside, lambda: [scale()]):
            x, settings["scale"] = torch.ones(1, requires_grad=True), 2.0
            y = checkpoint(layer, x, *more(), use_reentrant=True)
            settings["scale"] = 1.0
            y.backward()
            print(torch.allclose(x.grad, 2 * torch.tensor(2.0).cos()))
    """
    result = audit(tmp_path, program)
    assert result.stdout == "False\nTrue\n", result.stderr
    (finding,) = result.findings
    assert (finding["function"], finding["kind"]) == ("inside", "stale")
    assert finding["remedy"].endswith("scale outside the checkpoint")
