"""Training an f_0 that a task makes itself, and keeping it for later runs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from cluster.config import ClusterConfig, UpdateConfig
from cluster.handles import Handle
from cluster.rank import Rank
from cluster.ranks import start_training, trained_weights
from cluster.trainer import TrainerSpec
from sim.core.errors import require_cache
from sim.core.samples import Sample
from sim.tasks.base import Task
from strategies import Episode, Options
from strategies.finetune import Finetune

STEPS_BETWEEN_REPORTS = 10


def train_once(
    folder: Path,
    untrained: Callable[[Path], Task],
    samples: Sequence[Sample],
    settings: tuple[UpdateConfig, ClusterConfig],
    ranks: Handle[Rank],
    progress: Callable[[float, float], None],
) -> None:
    """Fill `folder` with a trained model, unless another process has by now.

    `untrained` opens the task on the model to start from, and may write into the folder that it is given.
    """
    require_cache(folder.parent, "XDG_CACHE_HOME")
    with FileLock(folder.with_suffix(".lock")), TemporaryDirectory(dir=folder.parent) as scratch:
        if folder.exists():
            return
        progress(0, 0)
        task, trained = untrained(Path(scratch, "untrained")), Path(scratch, "trained")
        task.share()
        rows = [task.example(sample.query, sample.answers) for sample in samples]
        start_training(ranks, TrainerSpec(task, *settings, 0, {"finetune": (Finetune, Options())}))
        ranks.call(Rank.begin_update, Episode(1, rows, []))
        progress(0, 1)
        while (share := ranks.call(Rank.continue_update, STEPS_BETWEEN_REPORTS)) is not None:
            progress(share, 1)
        trained.mkdir(mode=0o700)  # It may have learned users' data.
        task.pretrained.save_model(task.pretrained.load_with(trained_weights(ranks)), trained)
        trained.rename(folder)
