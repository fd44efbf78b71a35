"""The executor that drives jobs from this process, on Ray's actors or, with `cluster.local`, on none."""

import threading
from contextlib import closing
from queue import SimpleQueue

from cluster.config import ClusterConfig
from sim.runtime.session import plan_actors
from sim.workflows.experiment.base import Experiment, Job
from sim.workflows.experiment.worker import Worker

SECONDS_TO_STOP = 10


class InProcess:
    """An executor with a worker for each job that the cluster holds at once. Close it to end their actors.

    It needs no process but the actors, and its jobs share their `RunAssets` as these fill up.

    Args:
        cluster: The resources of one job. Unless they are local, call this inside `on_cluster`.
        purpose: The start of the actors' names.
        most: The most jobs to run at once.
        trains: Whether the jobs need ranks, which then start with the other actors, and not when asked for.
    """

    def __init__(self, cluster: ClusterConfig, purpose: str, most: int = 1, trains: bool = True) -> None:
        start_actors, at_once = plan_actors(cluster, purpose, most, trains=trains)
        self.workers = [Worker(start_actors) for _ in range(at_once)]
        self._turn = threading.Condition()
        self._running, self._is_closed = 0, False

    def run(self, experiment: Experiment) -> None:
        """Carry out an experiment. If this raises, the executor is of no more use."""
        if len(self.workers) == 1:  # In this thread, where a local run can stop at a breakpoint.
            self._work(self.workers[0], experiment)
            return
        errors: SimpleQueue[BaseException | None] = SimpleQueue()

        def work(worker: Worker) -> None:
            try:
                self._work(worker, experiment)
                errors.put(None)
            except BaseException as error:
                errors.put(error)

        # The threads only wait: the work is done in the actors.
        threads = [threading.Thread(target=work, args=[worker], daemon=True) for worker in self.workers]
        for thread in threads:
            thread.start()
        try:
            for _ in threads:
                if error := errors.get():
                    raise error
        except BaseException:
            self.close()
            for thread in threads:  # So that each job records that it was interrupted.
                thread.join(SECONDS_TO_STOP)
            raise

    def close(self) -> None:
        """End all actors, and with them the jobs that run."""
        with self._turn:
            self._is_closed = True
            self._turn.notify_all()
        for worker in self.workers:
            worker.close()

    def _work(self, worker: Worker, experiment: Experiment) -> None:
        while job := self._take(worker, experiment):
            with closing(worker.run(job)) as outcomes:
                for outcome in outcomes:
                    with self._turn:
                        if self._is_closed or not experiment.record(job, outcome):
                            break
            with self._turn:
                self._running -= 1
                self._turn.notify_all()
        if self._is_closed:
            worker.close()  # Its actors may have been starting when the others were ended.

    def _take(self, worker: Worker, experiment: Experiment) -> Job | None:
        """Return the next job. While there is none, wait for running ones, which may lead to more."""
        with self._turn:
            while not self._is_closed:
                if job := experiment.next_job():
                    self._running += 1
                    experiment.on_start(job)
                    return job
                if not self._running:
                    break
                worker.close()  # Idle actors would hold their share of the cluster.
                self._turn.wait()
        return None
