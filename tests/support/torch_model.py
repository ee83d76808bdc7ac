"""Makes a module of a function, since `torch.export` takes only modules."""

import torch


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)
