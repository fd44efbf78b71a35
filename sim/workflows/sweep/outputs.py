"""Where a sweep's results go beside its folder: the report, a copy at a URI, TensorBoard and trackers."""

import math
import pkgutil
import re
import shutil
import threading
import traceback
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

import pyarrow
from pyarrow import fs
from ray.tune import Callback

from cluster.folders import Mirror
from sim.config.schema import SweepConfig
from sim.core.errors import InputError, RunError
from sim.core.files import DRAFT
from sim.results.advice.sweep_tables import as_cell
from sim.results.decision.on_trials import judge
from sim.results.run import Run
from sim.results.storage.directory import LOCK
from sim.results.storage.sweep_state import SWEEP_STATE, SweepState, Trial, trial_directory
from sim.runtime.observer import Observer

TRACKERS = {"mlflow": "MLflowLoggerCallback", "wandb": "WandbLoggerCallback"}


def trackers(rules: SweepConfig) -> list[Callback]:
    """Return Tune's logger for each tracker that `rules` configures."""
    callbacks = []
    for name, callback in TRACKERS.items():
        arguments = getattr(rules, name)
        if arguments is None:
            continue
        if find_spec(name) is None:
            raise InputError(f"sweep.{name} needs a package that is not installed: pip install {name}")
        try:
            callbacks.append(pkgutil.resolve_name(f"ray.air.integrations.{name}:{callback}")(**arguments))
        except (TypeError, ValueError) as error:
            raise InputError(f"sweep.{name} cannot be used: {error}") from error
    return callbacks


class Curves:
    """The TensorBoard events of one trial. A trial that is resumed has its curves written anew.

    Tune's own logger would write them into Tune's temporary folder, and only for episodes that report.
    """

    def __init__(self, sweep: Path, trial: Trial, state: SweepState) -> None:
        from tensorboardX import SummaryWriter  # It imports torch, which bad input need not wait for.
        from tensorboardX.summary import hparams

        self._trial, self._state = trial, state
        self._run = trial_directory(sweep, trial.number)
        self._last_episode = -1
        folder = sweep / "tensorboard" / trial.name
        shutil.rmtree(folder, ignore_errors=True)
        self._writer = SummaryWriter(str(folder), flush_secs=2)
        values = {key: as_cell(value) for key, value in trial.settings.items()}
        experiment, session, _ = hparams(values, dict.fromkeys(["score", *state.scorecard.by_key], 0))
        for summary in (experiment, session):
            self._writer.file_writer.add_summary(summary)

    def catch_up(self) -> None:
        """Write the metrics and scores that are new since the last call."""
        first, last = self._last_episode + 1, self._trial.reports[-1].episode
        for row in Run(self._run).metrics.query(f"{first} <= episode <= {last}").to_dict("records"):
            for key in self._state.scorecard.by_key:
                if not math.isnan(row[key]):
                    self._writer.add_scalar(key, row[key], row["episode"])
        for report in self._trial.reports:
            if report.episode >= first:
                self._writer.add_scalar("score", judge(report, self._state).score, report.episode)
        self._last_episode = max(self._last_episode, last)

    def close(self) -> None:
        self._writer.close()


class UriMirror(Mirror):
    """A copy of a sweep's directory at a URI. It is opened as Ray's storage opens one, through pyarrow."""

    def __init__(self, uri: str) -> None:
        super().__init__()
        self._shown = re.sub(r"(?<=://)[^/]*@|\?.*", "", uri)  # Either part may hold a secret.
        try:
            self._system, root = fs.FileSystem.from_uri(uri)
            found = self._system.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
        except (OSError, pyarrow.ArrowException) as error:
            raise InputError(f"Cannot reach {self}: {str(error).replace(uri, str(self))}") from error
        self._root = PurePosixPath(root)
        self._names = [str(PurePosixPath(file.path).relative_to(root)) for file in found if file.is_file]
        for name in self._names:
            if ".." in PurePosixPath(name).parts:
                raise InputError(f"{self} holds '{name}', which is no file of a sweep.")

    def __str__(self) -> str:
        return self._shown

    def names(self) -> list[str]:
        """Return the files that were there at first."""
        return self._names

    def send(self, directory: Path) -> None:
        """Make the copy like `directory`. `sweep.json` goes last, so it names no missing file."""
        state = (directory / SWEEP_STATE).read_bytes()
        super().send(directory)
        with self._system.open_output_stream(str(self._root / SWEEP_STATE)) as stream:
            stream.write(state)

    def _get(self, name: str, file: Path) -> None:
        try:
            fs.copy_files(str(self._root / name), str(file), self._system, fs.LocalFileSystem())
        except OSError as error:
            raise InputError(f"Cannot read {name} from {self}: {error}") from error

    def _put(self, file: Path, name: str) -> None:
        if name in (SWEEP_STATE, LOCK) or file.suffix == DRAFT:
            return
        if name not in self._sent:
            self._system.create_dir(str((self._root / name).parent))
        fs.copy_files(str(file), str(self._root / name), fs.LocalFileSystem(), self._system)

    def _delete(self, name: str) -> None:
        self._system.delete_file(str(self._root / name))


class Publisher:
    """A thread that redraws a sweep's report and sends its files to the mirror, so that no trial waits.

    Making one sends the files once, so that a URI that cannot be written is refused before any trial.
    """

    def __init__(self, directory: Path, mirror: UriMirror | None, observer: Observer) -> None:
        self._directory, self._mirror, self._observer = directory, mirror, observer
        if error := self._send():
            raise InputError(f"Cannot write to {mirror}: {error}") from error
        if mirror:
            observer.note(f"Keeping a copy at {mirror}")
        self._wanted, self._is_closing = threading.Event(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def refresh(self) -> None:
        """Ask the thread to publish the files as they are now, without waiting for it."""
        self._wanted.set()

    def close(self) -> None:
        """Publish the files as they are in the end."""
        self._is_closing = True
        self._wanted.set()
        self._thread.join()
        self._draw()
        if error := self._send():
            raise RunError(
                f"Cannot write to {self._mirror}: {error}. The results are whole in {self._directory}."
            ) from error

    def _work(self) -> None:
        drawn_at, has_warned = None, False
        while self._wanted.wait():
            self._wanted.clear()
            if self._is_closing:
                return
            ended = SweepState.read(self._directory).ended
            if ended != drawn_at:
                self._draw()
                drawn_at = ended
            if (error := self._send()) and not has_warned:
                self._observer.warn(f"Cannot write to {self._mirror}, and will keep trying: {error}")
                has_warned = True

    def _draw(self) -> None:
        from sim.report.page import write_report  # Bad input need not wait for matplotlib.

        try:
            write_report([self._directory])
        except Exception as error:  # The results matter more than their picture.
            traceback.print_exc()
            self._observer.warn(f"Cannot write the report: {error}")

    def _send(self) -> OSError | None:
        try:
            if self._mirror:
                self._mirror.send(self._directory)
        except OSError as error:
            return error
        return None
