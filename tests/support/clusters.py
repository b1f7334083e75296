"""A Dask cluster on this machine, for tests that may run side by side."""

import logging


def local_cluster(workers=2):
    # Dask is slow to import, and few tests need it.
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # Even with no dashboard the scheduler serves HTTP, by default on the fixed port 8787.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )
