"""What is computed once a sweep: pools, token ids, f_0's answers and its Fisher."""

import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import ray

from cluster.placement import Demand, Placement
from sim.actors.team import Team
from sim.config.recipe import Recipe
from sim.config.schema import Config
from sim.data.reading import read_data
from sim.errors import RunError
from sim.results.writer import RunWriter
from sim.simulation.loop import Simulation
from sim.simulation.observer import Observer, Silent
from sim.simulation.setup import Setup
from sim.simulation.task_setups import build_setup
from sim.tuning.board import Assignment
from sim.tuning.plan import SweepPlan


class Shared:
    def __init__(self, plan: SweepPlan, is_new: bool = True) -> None:
        self._is_new = is_new
        self._first = plan.config_at(plan.corner)
        self.setup = build_setup(self._first, read_data(self._first))
        self.recipes = [Recipe(plan.config_at(point)) for point in plan.strategies]
        for recipe in self.recipes:
            self.setup.admit(recipe, is_new)
        self._stored: dict[str, tuple[Setup, ray.ObjectRef]] = {}

    def prepare(self, demand: Demand, observer: Observer) -> None:
        """Start a run of each strategy, which leaves in `setup` what the trials would each compute."""
        with Team(Placement(demand, "sweep-start"), self._first.task) as team:
            self.setup.make_ready(team.ranks, observer)
            observer.stage("Evaluating the model as it was deployed")
            self._start(Recipe(self._first.model_copy(update={"strategy": "frozen"})), team)
            observer.stage("Computing what the trials share")
            with suppress(RunError):  # A strategy's fault is for its own trials to report.
                for recipe in self.recipes:
                    self._start(recipe, team)
        self._stored[_inputs(self._first)] = self.setup, ray.put(self.setup)

    def assignment(self, config: Config) -> Assignment:
        if (key := _inputs(config)) not in self._stored:
            setup = build_setup(config, read_data(config))
            setup.share()
            self._stored[key] = setup, ray.put(setup)
        (setup, stored), recipe = self._stored[key], Recipe(config)
        setup.admit(recipe, self._is_new)
        recipe.share()
        return Assignment(ray.put(recipe), stored)

    def _start(self, recipe: Recipe, team: Team) -> None:
        with TemporaryDirectory(prefix="evolvesim-") as scratch:
            writer = RunWriter(Path(scratch), recipe, time.time())
            Simulation(recipe, self.setup, team, writer, Silent()).start()


def _inputs(config: Config) -> str:
    """Equal for configs that can share a `Setup`."""
    return config.model_dump_json(include={"model": True, "data": True, "dialogue": True, "stream": {"log"}})
