"""The audit finds a bare `jax.jit` that traced what nothing follows."""

from support.audit import audit, kinds

PROGRAM = """
    import hotscope, jax
    from hotscope.integrations.jax import follow
    scale, followed = hotscope.Var("scale", 1), hotscope.Var("followed", 1)
    follow(followed)

    @jax.jit
    def bare(x):
        print("traced")
        return x * scale.get()
    @jax.jit
    def fine(x): return x * followed.get()
    @jax.jit
    def binds(x):
        with scale.scope(2):
            return x * scale.get()
    @jax.jit
    def inner(x): return x * scale.get()
    @hotscope.specialize(jax.jit)
    def special(x): return inner(x) * scale.get()

    for value, x in (1, 1), (2, 1), (2, 1):
        with scale.scope(value):
            print(bare(x), fine(x), binds(x), special(x), special(1.0).astype(int))
"""


def test_only_the_bare_jit_is_at_risk_and_nothing_is_retraced(tmp_path):
    result = audit(tmp_path, PROGRAM)
    assert kinds(result) == {"bare": "at risk"}
    assert result.stdout.splitlines() == ["traced", "1 1 2 1 1", "1 1 2 4 4", "1 1 2 4 4"]
    assert "at risk: jax.jit bare (program.py:7), 1 call, read scale" in result.stderr


def test_jit_follows_its_own_settings_and_no_other_librarys(tmp_path):
    program = """
        import decimal, jax
        from hotscope import external

        @jax.jit
        def theirs(x): return x * dict(external.DECIMAL.get())["prec"]
        @jax.jit
        def own(x): return x * len(external.JAX.get())

        theirs(1), own(1)
    """
    assert kinds(audit(tmp_path, program)) == {"theirs": "at risk"}
