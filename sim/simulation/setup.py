"""What all runs on one model and one dataset have in common."""

import threading
from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

from cluster.rank import Fishers
from cluster.ranks import Ranks
from cluster.shipping import Folder
from sim.actors.gate import questions_needed
from sim.config.recipe import Recipe
from sim.config.schema import Config
from sim.config.unused import set_in_vain
from sim.errors import InputError
from sim.fisher_analysis.file import ModelIdentity, fingerprint_of, misses_first_matrices
from sim.simulation.observer import Observer
from sim.tasks.base import ModelTask
from sim.wording import counted
from strategies import Example

NEARLY_FULL = 0.9
"""A test set with this share of `eval.size` has a standard error only 5% larger, and gets no warning."""
_GETTING_READY = threading.Lock()


class Setup:
    """Building it runs no model, so that bad data shows early. Threads and actors may share it."""

    task: ModelTask
    pools: Any
    """With `stream` and `held_out` for the task's simulator, and the counts of `fitting`."""
    memory: Sequence[Example]
    calibration: Sequence[Example]
    for_gate: Mapping[str, Sequence[Example]] = {}
    """Calibration questions by kind, unanswerable ones included."""
    judging: str | None = None
    """A fingerprint of which rows are judged, and by which rule."""
    revision: str
    data_fingerprints: Mapping[str, Any]

    def __init__(self, config: Config, for_many_runs: bool) -> None:
        self._config = config
        self.warnings = set_in_vain(config)
        self.baseline: dict[str, Any] = {}
        """f_0's answers on the test sets, once a run has them."""
        self.fishers: Fishers | None = {} if for_many_runs else None
        self._fisher_files: dict[str, Folder] = {}
        self._ready = False

    @property
    def identity(self) -> ModelIdentity:
        """Whose Fisher it would be."""
        config = self._config
        adapters = config.model.lora if config.model.lora.rank else None
        return ModelIdentity(name=config.model.name, revision=self.revision, task=config.task, lora=adapters)

    def admit(self, recipe: Recipe, is_new: bool = True) -> None:
        """Check that it can run here, and see that all runs share one copy of each Fisher file.

        A run that has begun keeps its gate, since its settings can no longer change.
        """
        config = recipe.config
        needy = [f"'{name}'" for name, (part, _) in recipe.parts.items() if part.needs_calibration]
        needy += ["The gate"] * (config.gate.budget is not None)
        if needy and not self.calibration:
            raise InputError(
                f"{needy[0]} needs calibration questions, and the data leaves none. Add data.upstream."
            )
        if is_new and config.gate.budget is not None:
            self._check_gate(config.gate.budget, config.gate.size)
        if (
            config.stream.log
            and ceil(len(self.pools.stream.log) / config.stream.size) != config.stream.episodes
        ):
            raise InputError(f"{config.stream.log} changed while it was being read. Use a copy of it.")
        for path, label in recipe.fisher_labels.items():
            difference = label.model.differs_from(self.identity)
            if not difference and label.reduction != recipe.config.update.reduction:
                difference = f"a loss with update.reduction={label.reduction}, which has another scale"
            if difference:
                raise InputError(
                    f"{path} is the Fisher of {difference}. Make another with `evolvesim fisher`."
                )
            is_ours = label.data_fingerprint == fingerprint_of(self.memory[: label.samples])
            if not is_ours and path not in self._fisher_files:
                self.warnings.append(
                    f"{path} is from other examples than this run's, and may have seen its tests."
                )
            if path not in self._fisher_files and misses_first_matrices(Path(path)):
                self.warnings.append(f"{path} protects only half of each adapter. Make it again.")
            recipe.fisher_files[path] = self._fisher_files.setdefault(path, recipe.fisher_files[path])

    def fingerprints(self, recipe: Recipe) -> dict[str, Any]:
        """Of all that shapes a run and is not in its config."""
        return {
            "model": self.revision,
            "data": self.data_fingerprints,
            "judging": self.judging,
            "code": recipe.code_fingerprint,
            "imports": recipe.imports_fingerprint,
        }

    def report(self, observer: Observer) -> None:
        kept, shortened, skipped = (
            sum(counts[outcome] for counts in self.pools.fitting.values())
            for outcome in ("whole", "shortened", "skipped")
        )
        observer.note(
            f"Data: {kept + shortened:,} items, {shortened:,} of them shortened; {skipped:,} skipped."
        )
        for warning in self.warnings:
            observer.warn(warning)

    def make_ready(self, ranks: Ranks, observer: Observer) -> None:
        """See that f_0 exists, and that every node can reach it."""
        with _GETTING_READY:
            if not self._ready:
                self._make_model(ranks, observer)
                self.task.share()
                self._ready = True

    def share(self) -> None:
        """Call this before sending it to an actor, which may not see the model's folder."""
        self.task.share()

    def _check_gate(self, budget: float, size: int) -> None:
        kind, rows = next(iter(self.for_gate.items()))
        if (asked := min(size, len(rows))) < (needed := questions_needed(budget)):
            remedy = "gate.size" if len(rows) >= needed else "data.pool_size, or add held-out data"
            raise InputError(
                f"A gate of {counted(asked, f'{kind} question')} could miss a fall of many times "
                f"gate.budget={budget:g}: it needs {needed}. Raise {remedy}, or the budget."
            )

    def _make_model(self, ranks: Ranks, observer: Observer) -> None:
        """Most models are there already."""

    def _warn_of_small_sets(self, names: Mapping[str, str]) -> None:
        wanted, sizes = (
            self._config.eval.size,
            {key: len(items) for key, items in self.pools.held_out.items()},
        )
        if short := [
            f"{size} {names[key]}" for key, size in sizes.items() if 0 < size < NEARLY_FULL * wanted
        ]:
            self.warnings.append(f"Some test sets are smaller than eval.size={wanted}: {', '.join(short)}.")
