from support.arrays import explained, signature


def test_what_counts_of_a_tensor(tf):
    assert explained(tf.zeros((8, 4)), tf.ones((8, 4))) is None
    assert explained(tf.zeros((8, 4)), tf.zeros((9, 4))) == "x: shape (8, 4) -> (9, 4)"
    assert explained(tf.zeros(2), tf.zeros(2, "int32")) == "x: dtype tf.float32 -> tf.int32"
    with tf.device("CPU:1"):
        elsewhere = tf.identity(tf.zeros(2))
    assert explained(tf.zeros(2), elsewhere).startswith("x: device ")


def test_what_counts_of_a_variable(tf):
    assert explained(tf.Variable(1.0), tf.Variable(2.0)) is None
    assert explained(tf.Variable(1.0), tf.Variable(1.0, trainable=False)) == (
        "x: trainable True -> False"
    )
    shapeless = tf.Variable(1.0, shape=tf.TensorShape(None))
    assert explained(tf.Variable(1.0), shapeless) == "x: shape () -> None"
    one, other = tf.Variable(1.0), tf.Variable(1.0)
    assert signature(one, one) != signature(one, other) != signature(one, tf.constant(1.0))


def test_a_symbolic_tensor_counts_by_what_is_known_of_its_shape(tf):
    seen = []
    for shape in (None, 2), (None, 2), (1, 2), None:
        tf.function(lambda x: seen.append(signature(x)), autograph=False).get_concrete_function(
            tf.TensorSpec(shape)
        )
    assert seen[0] == seen[1] and len(set(seen)) == 3


def test_a_composite_tensor_counts_by_its_spec(tf):
    ragged = tf.ragged.constant
    assert explained(ragged([[1], [2, 3]]), ragged([[4, 5], []])) is None
    assert explained(ragged([[1]]), ragged([[1.0]])).startswith("x: spec RaggedTensorSpec(")
    assert "spec" in explained(*(tf.sparse.from_dense(tf.ones(size)) for size in (1, 2)))
