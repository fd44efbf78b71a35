"""Carrying out many runs, on as many teams of actors as the cluster holds."""

import threading
import time
import traceback
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue

from cluster.placement import Demand, Placement
from sim.actors.team import Team
from sim.config.recipe import Recipe
from sim.errors import InputError
from sim.results.directory import ERROR_LOG, drop_checkpoints
from sim.results.writer import RunWriter
from sim.simulation.loop import Simulation
from sim.simulation.observer import Silent
from sim.simulation.recovery import run_to_end
from sim.simulation.setup import Setup

SECONDS_TO_STOP = 10


@dataclass(frozen=True)
class Job:
    label: str
    recipe: Recipe
    directory: Path
    keeps_model: bool

    @property
    def name(self) -> str:
        return f"{self.label}, seed {self.recipe.config.seed}"


class Workers:
    """A thread of the driver for each team. The threads only wait: the work is done in the actors."""

    def __init__(self, setup: Setup, demand: Demand, count: int) -> None:
        self._setup, self._demand = setup, demand
        self._waiting: SimpleQueue[Job] = SimpleQueue()
        self._ended: SimpleQueue[Job | BaseException] = SimpleQueue()
        self._teams: dict[int, Team] = {}
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._work, args=[slot], daemon=True) for slot in range(count)
        ]

    def run(self, jobs: Sequence[Job]) -> Generator[Job, None, None]:
        """Each job as it ends, well or badly: its directory tells which. Close this to stop them all."""
        for job in jobs:
            self._waiting.put(job)
        for thread in self._threads:
            thread.start()
        try:
            for _ in jobs:
                ended = self._ended.get()
                if isinstance(ended, BaseException):
                    raise ended
                yield ended
        finally:
            self._stopping.set()
            for slot in list(self._teams):
                self._close(slot)
            for thread in self._threads:
                thread.join(SECONDS_TO_STOP)

    def _work(self, slot: int) -> None:
        try:
            while not self._stopping.is_set():
                job = self._waiting.get_nowait()
                if slot not in self._teams:
                    self._teams[slot] = Team(Placement(self._demand, "compare"), job.recipe.config.task)
                self._teams[slot].hand_to(job.name)
                self._carry_out(job, slot)
                self._ended.put(job)
        except Empty:
            pass
        except BaseException as error:
            self._ended.put(error)
        finally:
            self._close(slot)

    def _carry_out(self, job: Job, slot: int) -> None:
        job.directory.mkdir(parents=True, exist_ok=True)
        writer = RunWriter(job.directory, job.recipe, time.time())
        try:
            with writer:
                try:
                    simulation = Simulation(job.recipe, self._setup, self._teams[slot], writer, Silent())
                    run_to_end(simulation, job.keeps_model)
                except Exception:
                    if self._stopping.is_set():  # Its actors were ended on purpose.
                        raise KeyboardInterrupt from None
                    raise
        except InputError:
            raise  # It is about what all runs share.
        except Exception:
            (job.directory / ERROR_LOG).write_text(traceback.format_exc(), encoding="utf-8")
            self._close(slot)
        else:
            drop_checkpoints(job.directory)

    def _close(self, slot: int) -> None:
        with suppress(KeyError):
            self._teams.pop(slot).close()
