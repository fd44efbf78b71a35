"""What is computed once a sweep: pools, token ids, f_0's answers and its Fisher."""

import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import ray

from sim.config.schema import TRAINED_WEIGHTS, Config
from sim.core.errors import RunError
from sim.core.hashing import digest
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.actors import ActorGroup
from sim.runtime.assets import RunAssets
from sim.runtime.observer import Observer, Silent
from sim.runtime.session import plan_actors
from sim.runtime.simulation import Simulation
from sim.workflows.sweep.plan import SweepPlan
from sim.workflows.sweep.trial_store import Assignment


class SharedAssets:
    """The `RunAssets` of a sweep's trials, which are one and the same unless the model or the data varies."""

    def __init__(self, plan: SweepPlan, is_new: bool = True) -> None:
        self._is_new = is_new
        self.resolved = [ResolvedConfig(plan.config_at(point)) for point in plan.strategies]
        """A config for each strategy that is tried."""
        self._first = first = self.resolved[0]
        self.assets = RunAssets(first, first.read_corpus())
        for resolved in self.resolved:
            self.assets.admit(resolved, is_new)
        self._stored: dict[str, tuple[RunAssets, ray.ObjectRef]] = {}

    def prepare(self, observer: Observer) -> None:
        """Start a run of each strategy, which leaves in `assets` what the trials would each compute."""
        config = self._first.config
        start_actors, _ = plan_actors(config.cluster, "sweep-start")
        self._first.share()
        with start_actors() as actors:
            self.assets.make_ready(actors.ranks, observer)
            observer.stage("Evaluating the model as it was deployed")
            self._start(ResolvedConfig(config.model_copy(update={"strategy": "frozen"})), actors)
            observer.stage("Computing what the trials share")
            with suppress(RunError):  # A strategy's fault is for its own trials to report.
                for resolved in self.resolved:
                    self._start(resolved, actors)
        self._stored[_inputs(config)] = self.assets, ray.put(self.assets)

    def assignment(self, config: Config) -> Assignment:
        """Return what a trial of this config needs, in Ray's object store."""
        resolved = ResolvedConfig(config)
        if (key := _inputs(config)) not in self._stored:
            assets = RunAssets(resolved, resolved.read_corpus())
            assets.task.share()
            self._stored[key] = assets, ray.put(assets)
        assets, stored = self._stored[key]
        assets.admit(resolved, self._is_new)
        resolved.share()
        return Assignment(ray.put(resolved), stored)

    def _start(self, resolved: ResolvedConfig, actors: ActorGroup) -> None:
        with TemporaryDirectory(prefix="evolvesim-") as scratch:
            Simulation(
                resolved, self.assets, actors, resolved.writer(Path(scratch), time.time()), Silent()
            ).start()


def _inputs(config: Config) -> str:
    """Return a text that is equal for configs that can share their `RunAssets`."""
    model = config.model.model_dump(exclude=set(TRAINED_WEIGHTS))
    return digest(model, config.data, config.stream.log, config.stream.feedback, config.plugin_sections)
