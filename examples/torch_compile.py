"""A model that reads the save flag, compiled as one graph."""

import torch

import hotscope
import hotscope.integrations.torch


@torch.compile(fullgraph=True, backend="eager")
def dropout_scale(x):
    return x if hotscope.in_save_context() else x * 2


x = torch.ones(())
try:
    dropout_scale(x)
except torch._dynamo.exc.Unsupported:
    print("stock: does not compile as one graph")

hotscope.integrations.torch.install()
training = dropout_scale(x)
with hotscope.save_context(None):
    print(f"hotscope: training {training}, exporting {dropout_scale(x)}")
