"""Training f_0 on the ranks: once by a task's `Recipe`, before its first run, or for `evolvesim pretrain`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from cluster.config import ClusterConfig, UpdateConfig
from cluster.handles import Handle
from cluster.rank import Rank
from cluster.ranks import start_training, trained_weights
from cluster.training.trainer import TrainerSpec
from sim.core.errors import require_cache
from sim.models.recipe import Recipe
from sim.runtime.observer import ProgressReport
from sim.tasks.base import Task
from strategies import Episode, Options
from strategies.finetune import Finetune

STEPS_BETWEEN_REPORTS = 10


def finetuning(
    task: Task, update: UpdateConfig, cluster: ClusterConfig, seed: int = 0, episodes: int = 1
) -> TrainerSpec:
    """Return what the ranks start with to train f_0, which is plain fine-tuning."""
    return TrainerSpec(task, update, cluster, seed, {"finetune": (Finetune, Options())}, episodes=episodes)


def save_trained(task: Task, ranks: Handle[Rank], folder: Path) -> None:
    """Save the ranks' present weights as a model that transformers loads."""
    task.pretrained.save_model(task.pretrained.load_with(trained_weights(ranks)), folder)


def is_untrained(task: Task) -> bool:
    """Tell whether f_0 has yet to be trained on this machine."""
    return task.base_recipe is not None and not task.base_recipe.folder.exists()


def needs_ranks(task: Task) -> bool:
    """Tell whether it takes ranks to make f_0."""
    return is_untrained(task) and not (task.base_recipe and task.base_recipe.fit)


def make_ready(task: Task, ranks: Handle[Rank] | None, progress: ProgressReport) -> None:
    """See that f_0 exists, that the opened `task` has it, and that every node can reach it.

    Args:
        task: An opened task, whose pools have been built.
        ranks: The ranks that train f_0, if it `needs_ranks`. Otherwise there need be none.
        progress: Takes reports on that training.
    """
    if recipe := task.base_recipe:  # This process may be on another node than the one that opened the task.
        if is_untrained(task):
            _make(task, recipe, ranks, progress)
        trained = task.config.model.model_copy(update={"name": str(recipe.folder)})
        task.language_model = task.opened(trained).language_model
        task.base_recipe = replace(recipe, samples=())  # They need not travel to the actors.
    task.language_model.share()


def _make(task: Task, recipe: Recipe, ranks: Handle[Rank] | None, progress: ProgressReport) -> None:
    """Fill the recipe's folder, unless another process has by now."""
    folder = recipe.folder
    report = partial(progress, f"Training {recipe.title} (only this once)")
    require_cache(folder.parent, "XDG_CACHE_HOME")
    with FileLock(folder.with_suffix(".lock")), TemporaryDirectory(dir=folder.parent) as scratch:
        if folder.exists():
            return
        report(0, 0)
        task = (
            task.opened(recipe.initialise(recipe.model)) if recipe.initialise else task.training(recipe.model)
        )
        trained = Path(scratch, "trained")
        trained.mkdir(mode=0o700)  # It may have learned users' data.
        if recipe.fit:
            recipe.fit(task, recipe.samples, trained)
        else:
            assert ranks, "f_0 is trained on ranks"
            _train(task, recipe, ranks, report)
            save_trained(task, ranks, trained)
        trained.rename(folder)


def _train(task: Task, recipe: Recipe, ranks: Handle[Rank], report: Callable[[float, float], None]) -> None:
    task.pretrained.share()
    rows = [task.example(sample.query, sample.answers) for sample in recipe.samples]
    start_training(ranks, finetuning(task, recipe.update, recipe.cluster))
    ranks.call(Rank.begin_update, Episode(1, rows, []))
    report(0, 1)
    while (share := ranks.call(Rank.continue_update, STEPS_BETWEEN_REPORTS)) is not None:
        report(share, 1)
