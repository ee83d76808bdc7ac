"""Runs the framework in minitrace.py, and times what it asks of hotscope."""

import functools
import threading
import timeit

import numpy as np
from minitrace import Function, Variable

import hotscope

weights = Variable("weights", np.ones((4, 2)))


@Function
def predict(batch):
    return (batch @ weights).mean()


def show(title, action):
    hits = predict.trace.cache_info().hits
    result = action()
    is_hit = predict.trace.cache_info().hits > hits
    print(f"{title}\n    {'hit' if is_hit else 'traced: ' + predict.trace.explain()}\n    {result}")


def compare(title, ours, peer_title, peer):
    # In turns, since a machine's speed drifts.
    timers = [timeit.Timer("; ".join([code] * 10), globals=globals()) for code in (ours, peer)]
    rounds = [[timer.timeit(200) / 2000 * 1e9 for timer in timers] for _ in range(50)]
    our_time, peer_time = map(min, zip(*rounds, strict=True))
    print(f"{our_time:7.0f} ns  {title}\n{peer_time:7.0f} ns  {peer_title}\n")


print(f"hotscope {hotscope.__version__}, {hotscope.backend} core\n")
show("The first call", lambda: predict(np.ones((8, 4))))
show("Other data of that shape", lambda: predict(np.zeros((8, 4))))
show("Another shape", lambda: predict(np.ones((9, 4))))
show("A save", lambda: predict.save(np.ones((9, 4)))[0])
show("After the save", lambda: predict(np.ones((9, 4))))
print()


# The peers are what a framework would write without hotscope.
class State(threading.local):
    is_saving = False


state, lookup = State(), functools.cache(lambda *key: None)


def is_saving():
    return state.is_saving


def trace_by_hand(*arrays):
    return lookup(is_saving(), *[(type(a), a.shape, a.strides, a.dtype) for a in arrays])


in_save_context, trace, batch = hotscope.in_save_context, predict.trace, np.ones((9, 4))
compare("in_save_context()", "in_save_context()", "the same on threading.local", "is_saving()")
compare("a hit", "trace(batch)", "functools.cache, keyed by hand", "trace_by_hand(batch)")
