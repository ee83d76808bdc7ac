import os

import distributed
import pytest
from support import tasks

from hotscope import propagate


def test_dask_workers_run_under_a_snapshot_and_are_clean_afterwards():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        pids = {os.getpid()}
        for worker in client.nthreads():

            def run(function, worker=worker):
                return client.submit(function, workers=[worker], pure=False).result(60)

            values, pid = run(tasks.carried(tasks.read_with_pid))
            pids.add(pid)
            assert (values, run(tasks.read)) == (tasks.CARRIED, tasks.DEFAULTS)
            with pytest.raises(KeyError):
                run(tasks.carried(tasks.fail))
            assert run(tasks.read) == tasks.DEFAULTS
        assert len(pids) == 3

        # Dask takes tasks with equal tokens for one task.
        futures = [client.submit(tasks.dtype.scope(v)(propagate)(tasks.read)) for v in "ab"]
        assert [result[0] for result in client.gather(futures)] == ["a", "b"]
