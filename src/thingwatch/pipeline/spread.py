"""The one place where independent jobs are spread over cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spread(work: Callable[[Job], Outcome], jobs: Sequence[Job]) -> Iterator[Outcome]:
    """Yield `work(job)` for each job, in order. The heavy parts of our jobs release the GIL."""
    workers = min(cores(), len(jobs))
    if workers <= 1:
        yield from map(work, jobs)
        return
    from multiprocessing.pool import ThreadPool  # unlike an executor, it does not delay Ctrl-C

    with ThreadPool(workers) as pool:
        yield from pool.imap(work, jobs)
