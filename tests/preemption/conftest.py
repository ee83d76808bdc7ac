import signal

import pytest


@pytest.fixture
def delivered():
    """The SIGTERMs that reach the handler beneath the guard's."""
    numbers = []
    previous = signal.signal(signal.SIGTERM, lambda number, frame: numbers.append(number))
    yield numbers
    signal.signal(signal.SIGTERM, previous)
