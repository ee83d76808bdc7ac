"""A parameter-server cluster inside one process, which it takes over. Prints its findings."""

import json
import os
import sys
import tempfile

import tensorflow as tf
from support import free_ports
from tensorflow.python.distribute import ps_values

import hotscope.integrations.tensorflow

addresses = [f"127.0.0.1:{port}" for port in free_ports(3)]
cluster = tf.train.ClusterSpec({"worker": addresses[:1], "ps": addresses[1:]})
servers = [
    tf.distribute.Server(cluster, job_name=job, task_index=index, protocol="grpc")
    for job, index in [("worker", 0), ("ps", 0), ("ps", 1)]
]
strategy = tf.distribute.ParameterServerStrategy(
    tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc"),
    variable_partitioner=tf.distribute.experimental.partitioners.FixedShardsPartitioner(2),
)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)


class Model(tf.Module):
    def __init__(self):
        with strategy.scope():
            self.v = tf.Variable([1, 2, 3, 4])

    @tf.function(input_signature=[])
    def __call__(self):
        return strategy.run(
            lambda: (tf.reduce_sum(self.v), tf.nn.embedding_lookup(self.v, [0, 1, 2, 3]))
        )


def numbers(model):
    return [result.numpy().tolist() for result in model()]


def exported(model):
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(model, folder)
        return tf.saved_model.load(folder)


def new_table():
    with strategy.scope():
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [10]), -1)
    assert isinstance(table, ps_values.DistributedTable)
    return table


def describe(table):
    is_coordinators = []

    @tf.function
    def trace():
        is_coordinators.append(table.resource_handle is table._coordinator_instance.resource_handle)

    built = table._distributed_table is not None
    trace.get_concrete_function()
    return {"built": built, "coordinator's handle": is_coordinators[0]}


findings = {"live": numbers(Model()), "stock": numbers(exported(Model()))}
hotscope.integrations.tensorflow.install()
findings["ours"] = numbers(exported(Model()))
findings["table"] = describe(new_table())
with hotscope.save_context(tf.saved_model.SaveOptions()):
    findings["table in a save"] = describe(new_table())

holder = tf.Module()
holder.table = new_table()
holder.find = tf.function(
    lambda key: holder.table.lookup(key), input_signature=[tf.TensorSpec([], tf.int32)]
)
findings["exported lookup"] = int(exported(holder).find(1))

json.dump(findings, sys.stdout)
sys.stdout.flush()
os._exit(0)  # TensorFlow's servers cannot be stopped.
