"""Work for PyTorch, in a module that workers can import."""

import contextlib
import threading

import torch

import hotscope
from hotscope._frameworks.torch import process_settings
from hotscope.external import TORCH

scale = hotscope.Var("tests.torch_work.scale", 1.0)
plain = 1.0


@contextlib.contextmanager
def default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextlib.contextmanager
def settings_put_back():
    before = [setting.get() for setting in process_settings()]
    try:
        yield
    finally:
        for setting, value in zip(process_settings(), before, strict=True):
            setting.set(value)


def state():
    return TORCH.get()


def dtypes_of_steps():
    for _ in range(2):
        yield torch.ones(()).dtype


def consume(steps):
    return list(steps())


def overlap(first, second):
    """Start `second` while `first` runs, and end `first` before it. Return the dtypes seen."""
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))
    thread = threading.Thread(
        target=lambda: (
            first(lambda: (first_began.set(), second_began.wait(60))),
            first_ended.set(),
        )
    )
    thread.start()
    first_began.wait(60)
    try:
        seen = second(lambda: (second_began.set(), first_ended.wait(60), torch.ones(()).dtype))[2]
    finally:
        second_began.set()
        thread.join()
    return seen, torch.get_default_dtype()


def call(function):
    return function()


def train_with_dropout(seed):
    """Return the losses of steps in mixed precision, and of an evaluation after each."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer, x, losses = torch.optim.SGD(model.parameters(), lr=0.1), torch.randn(8, 4), []
    for _ in range(3):
        with torch.autocast("cpu"):
            loss = ((model.train()(x) - 1) ** 2).mean()
        optimizer.zero_grad(), loss.backward(), optimizer.step()
        with torch.inference_mode():
            losses += [loss.item(), ((model.eval()(x) - 1) ** 2).mean().item()]
    return tuple(losses)


class Scales(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return scale.get()


class ScalesAndGlobals(Scales):
    def __getitem__(self, index):
        return scale.get(), plain


def inherited_precision():
    torch.backends.fp32_precision = "tf32"
    return torch.backends.cuda.matmul.fp32_precision
