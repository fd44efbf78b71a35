"""What is computed once a sweep: pools, token ids, f_0's answers and its Fisher."""

import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import ray

from cluster.placement import Demand, Placement
from cluster.plugins import send_by_value
from sim.actors.team import Team
from sim.config.recipe import Recipe
from sim.config.schema import Config
from sim.data.sources import read_corpus
from sim.errors import RunError
from sim.results.writer import RunWriter
from sim.simulation.loop import Simulation
from sim.simulation.observer import Observer, Silent
from sim.simulation.setup import Setup
from sim.tuning.board import Assignment
from sim.tuning.plan import SweepPlan


class Shared:
    def __init__(self, plan: SweepPlan) -> None:
        self._first = plan.config_at(plan.corner)
        self.setup = Setup(self._first, read_corpus(self._first.data))
        self.recipes = [Recipe(plan.config_at(point)) for point in plan.strategies]
        self._stored: dict[str, ray.ObjectRef] = {}

    def prepare(self, demand: Demand, observer: Observer) -> None:
        """Start a run of each strategy, which leaves in `setup` what the trials would each compute."""
        with Team(Placement(demand, "sweep-start")) as team:
            self.setup.make_ready(team.ranks, observer)
            observer.stage("Evaluating the model as it was deployed")
            self._start(Recipe(self._first.model_copy(update={"strategy": "frozen"})), team)
            observer.stage("Computing what the trials share")
            with suppress(RunError):  # A strategy's fault is for its own trials to report.
                for recipe in self.recipes:
                    self._start(recipe, team)
        self._stored[_inputs(self._first)] = ray.put(self.setup)

    def assignment(self, config: Config) -> Assignment:
        if (key := _inputs(config)) not in self._stored:
            setup = Setup(config, read_corpus(config.data))
            setup.share()
            self._stored[key] = ray.put(setup)
        recipe = Recipe(config)
        send_by_value(recipe.classes)
        return Assignment(ray.put(recipe), self._stored[key])

    def _start(self, recipe: Recipe, team: Team) -> None:
        with TemporaryDirectory(prefix="evolvesim-") as scratch:
            writer = RunWriter(Path(scratch), recipe, time.time())
            Simulation(recipe, self.setup, team, writer, Silent()).start()


def _inputs(config: Config) -> str:
    """Equal for configs that can share a `Setup`."""
    return config.model_dump_json(include={"model", "data"})
