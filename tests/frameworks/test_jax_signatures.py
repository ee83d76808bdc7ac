import jax
import jax.numpy as jnp
import pytest
from support import run_python
from support.arrays import explained, signature


def test_what_counts_of_an_array():
    assert explained(jnp.zeros((8, 4)), jnp.ones((8, 4))) is None
    assert explained(jnp.zeros((8, 4)), jnp.zeros((9, 4))) == "x: shape (8, 4) -> (9, 4)"
    assert explained(jnp.zeros(2), jnp.zeros(2, "int32")) == (
        "x: dtype dtype('float32') -> dtype('int32')"
    )
    assert explained(jnp.float32(1), jnp.asarray(1.0)) == "x: weak_type False -> True"
    committed = jax.device_put(jnp.zeros(2), jax.devices()[0])
    assert explained(jnp.zeros(2), committed) == "x: committed False -> True"


def test_a_key_counts_by_its_shape_and_its_generator():
    assert explained(jax.random.key(0), jax.random.key(1)) is None
    assert "dtype" in explained(jax.random.key(0), jax.random.key(0, impl="rbg"))


def test_a_deleted_array_has_a_signature():
    deleted = jnp.zeros(2)
    deleted.delete()
    assert signature(deleted) == signature(deleted)


def test_a_tracer_counts_by_its_abstract_value():
    seen = []
    for value in jnp.zeros(2), jnp.ones(2), jnp.ones(3):
        jax.jit(lambda x: seen.append(signature(x, jax.random.key(0))))(value)
    assert seen[0] == seen[1] != seen[2]


@pytest.mark.skipif(jax.__version_info__ < (0, 8), reason="its CPU backend may have just one")
def test_the_layout_counts():
    from jax.experimental import layout

    array = jax.device_put(jnp.zeros((2, 3)), jax.devices()[0])
    by_columns = layout.Format(layout.Layout((1, 0)), array.sharding)
    assert explained(array, jax.device_put(array, by_columns)).startswith("x: layout ")


def test_the_sharding_and_the_device_count():
    code = """
        import jax, numpy
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        from hotscope import signature_of

        def signatures():
            mesh = Mesh(numpy.array(jax.devices()), "i")
            places = [NamedSharding(mesh, PartitionSpec(*axes)) for axes in ("", "i")]
            arrays = [jax.device_put(numpy.zeros(2), place) for place in places + jax.devices()]
            return set(map(signature_of, arrays))

        assert len(signatures()) == 4 and signatures() == signatures()
    """
    run_python(code, env={"XLA_FLAGS": "--xla_force_host_platform_device_count=2"})
