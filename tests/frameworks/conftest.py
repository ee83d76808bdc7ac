import os

import pytest

import hotscope.integrations.tensorflow

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


def pytest_itemcollected(item):
    # The frameworks warn about their own internals.
    item.add_marker(pytest.mark.filterwarnings("ignore"), append=False)


@pytest.fixture(scope="session")
def tf():
    """TensorFlow, with two logical CPUs."""
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf


@pytest.fixture
def integration(tf):
    yield hotscope.integrations.tensorflow
    hotscope.integrations.tensorflow.uninstall()


@pytest.fixture
def installed(integration):
    integration.install()
