"""Guards of workers on threads."""

import functools
import itertools
import threading
import time

import pytest
from support.jobs import Team

from hotscope.preemption import PreemptionGuard, _schedule
from hotscope.preemption._agreements import EngineAgreement


@pytest.fixture(params=["at every step", "when a thread says"])
def run(request, monkeypatch):
    """Run `work(rank, guard)` on three workers. Return what they saved, and what they raised."""
    monkeypatch.setattr(_schedule, "PAUSE_SECONDS", 0.002)

    def run(work, save=lambda rank: None):
        saved, spares = [], Team()

        def worker(worker, agree):
            rank = worker.rank
            if request.param == "when a thread says":
                agree = EngineAgreement(agree, functools.partial(spares.agree, rank), lambda: True)

            def record(step):
                save(rank)
                saved.append(step)

            options = {"agree": agree, "signals": (), "exit_code": None}
            work(rank, functools.partial(PreemptionGuard, record, **options))
            assert len(saved) % 3 == 0  # None goes on before all have saved.

        return saved, Team().run(worker)

    return run


def train(rank, new_guard, before_step=lambda step: None):
    with new_guard() as guard:
        for step in itertools.count():
            before_step(step)
            if (rank, step) == (1, 100):
                guard.request()
            if guard.step(step):
                return


def test_workers_of_different_speeds_save_the_same_step(run):
    saved, errors = run(lambda rank, new: train(rank, new, lambda step: time.sleep(rank / 5000)))
    assert errors == [None] * 3 and saved == [saved[0]] * 3 and saved[0] >= 100


def test_a_notice_is_acted_on_within_two_steps_once_they_become_slow(run):
    collective = threading.Barrier(3, timeout=30)

    def before_step(step):
        collective.wait()
        for thread in threading.enumerate():
            if step >= 100 and thread.name == "hotscope: schedule" and thread.is_alive():
                thread.join()  # A slow step is one that outlasts the pause.
        collective.wait()

    saved, errors = run(lambda rank, new: train(rank, new, before_step))
    assert errors == [None] * 3 and saved in ([100] * 3, [101] * 3)


def test_quick_steps_do_not_synchronize_in_one_guard_after_another(monkeypatch):
    monkeypatch.setattr(_schedule, "PAUSE_SECONDS", 3600)
    rounds = []

    def agree(numbers):
        rounds.append(numbers)
        return numbers

    agreement = EngineAgreement(agree, lambda numbers: numbers, lambda: True)
    for _ in range(2):
        with PreemptionGuard(print, agree=agreement) as guard:
            for step in range(1000):
                guard.step(step)
    assert len(rounds) == 4  # at each guard's first step, and at its end


def test_an_agreement_of_ones_own_runs_only_as_often_as_step_is_called():
    def rounds_with(stride):
        rounds, saved = [], []

        def agree(numbers):
            rounds.append(numbers)
            return numbers

        with PreemptionGuard(saved.append, agree=agree, exit_code=None) as guard:
            for step in itertools.count(1):
                if step == 95:
                    guard.request()
                if step % stride == 0 and guard.step(step):
                    return len(rounds) - 1, saved  # One more round follows the save.

    assert (rounds_with(1), rounds_with(10)) == ((95, [95]), (10, [100]))


def test_a_failure_of_the_threads_agreement_is_raised_by_step(monkeypatch):
    monkeypatch.setattr(_schedule, "PAUSE_SECONDS", 0)
    agreement = EngineAgreement(lambda numbers: numbers, lambda numbers: 1 / 0, lambda: True)
    with pytest.raises(ZeroDivisionError), PreemptionGuard(print, agree=agreement) as guard:
        for step in range(60_000):
            guard.step(step), time.sleep(0.001)


def test_nested_guards_share_an_agreement(run):
    def work(rank, new_guard):
        with new_guard() as outer:
            for epoch in range(20):
                with new_guard() as inner:
                    for step in range(5):
                        inner.step(step)
                outer.step(epoch)
            if rank == 2:
                outer.request()

    assert run(work) == ([19] * 3, [None] * 3)


def test_one_workers_notice_after_the_last_step_saves_all(run):
    def work(rank, new_guard):
        with new_guard() as guard:
            for step in range(50):
                guard.step(step)
            if rank == 1:
                guard.request()

    assert run(work) == ([49] * 3, [None] * 3)


def test_workers_that_never_stepped_save_nothing(run):
    def work(rank, new_guard):
        with new_guard() as guard:
            guard.request()

    assert run(work) == ([], [None] * 3)


def test_workers_that_stepped_unequally_often_all_raise(run):
    def work(rank, new_guard):
        with new_guard() as guard:
            for step in range(5 + rank):
                guard.step(step)
            guard.request()

    assert [type(error) for error in run(work)[1]] == [RuntimeError] * 3


def test_one_failed_save_fails_every_worker(run):
    errors = run(train, save=lambda rank: 1 / rank)[1]
    assert [type(error) for error in errors] == [ZeroDivisionError, RuntimeError, RuntimeError]


@pytest.mark.parametrize("steps_of_others", [5, 10**9])
def test_a_worker_whose_block_raises_leaves_none_waiting(run, steps_of_others):
    def work(rank, new_guard):
        with new_guard() as guard:
            for step in range(steps_of_others if rank else 5):
                guard.step(step)
            if rank == 0:
                raise KeyError

    saved, errors = run(work)
    assert (saved, list(map(type, errors))) == ([], [KeyError, RuntimeError, RuntimeError])
