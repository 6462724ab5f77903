"""Run jobs in fresh processes, here or on a Ray cluster. Each yields the jobs with their outcomes, as they end."""

import multiprocessing
import signal
import traceback
from collections import deque
from collections.abc import Generator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from reconmem.scripts.benchmark.job import Job, Result, run_job
from reconmem.scripts.console import needs_traceback, one_line

RETRIES = 3


class Failure(NamedTuple):
    cause: str  # one line
    traceback: str = ""


Outcome = Result | Failure


def attempt(job: Job) -> Outcome:
    try:
        return run_job(job)
    except Exception as error:
        if needs_traceback(error):
            return Failure(f"{type(error).__name__}: {one_line(error)}", traceback.format_exc())
        return Failure(one_line(error))


def locally(jobs: Sequence[Job], processes: int) -> Generator[tuple[Job, Outcome]]:
    """Each process has its own pipe. A pool's workers share a lock, so killing one can hang the others."""
    context, waiting = multiprocessing.get_context("spawn"), deque(jobs)
    running: dict[Any, tuple[Job, BaseProcess]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < processes:
                job, (pipe, sender) = waiting.popleft(), context.Pipe(duplex=False)
                worker = context.Process(target=_send_outcome, args=(job, sender))
                with sender:
                    worker.start()
                running[pipe] = job, worker
            ready = wait(list(running))[0]
            job, process = running.pop(ready)
            yield job, _receive_outcome(process, ready)
    finally:
        for _, process in running.values():
            _stop(process)


def _send_outcome(job: Job, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller hears it too, and stops this process
    pipe.send(attempt(job))


def _receive_outcome(process: BaseProcess, pipe: Any) -> Outcome:
    try:
        return pipe.recv()
    except EOFError:
        return Failure("it was killed, perhaps for its memory")
    finally:
        _stop(process)


def _stop(process: BaseProcess) -> None:
    process.kill()
    process.join()


def on_ray(jobs: Sequence[Job], address: str) -> Generator[tuple[Job, Outcome]]:
    """A job whose worker or machine is lost starts again.

    The retries are counted here: given any, Ray retries without limit a task that it has killed for its memory.
    """
    import ray  # it is an extra

    with ray.init(address):
        remote = ray.remote(max_calls=1, max_retries=0)(attempt)

        def submit(job: Job) -> Any:
            return remote.options(num_cpus=job.config.threads).remote(job)

        pending = {submit(job): (job, 0) for job in jobs}
        while pending:
            (finished,), _ = ray.wait(list(pending))
            job, retries = pending.pop(finished)
            try:
                yield job, ray.get(finished)
            except ray.exceptions.RayError as error:
                if retries < RETRIES:
                    pending[submit(job)] = job, retries + 1
                else:
                    yield job, Failure(f"Ray lost it {retries + 1} times, last to {type(error).__name__}", str(error))
