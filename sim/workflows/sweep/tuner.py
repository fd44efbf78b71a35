"""Having Ray Tune run the trials. `sweep.json`, and not Tune's own state, is what lasts."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from cluster import patching
from cluster.placement import ResourceRequest
from sim.config.schema import MOST_TRIALS
from sim.core.errors import InputError
from sim.results.sweep_state import Report, Trial, trial_name
from sim.workflows.sweep.search import candidates
from sim.workflows.sweep.shared import SharedAssets
from sim.workflows.sweep.stopping import recall, scheduler
from sim.workflows.sweep.trial import SimulationTrial
from sim.workflows.sweep.trial_store import open_trial_store
from sim.workflows.sweep.writer import SweepWriter

SECONDS_TO_STOP = 2
DIED = (
    "A process of it died, on two tries; see run.log. If it ran out of memory, lower cluster.pass_tokens, "
    "or raise cluster.threads so that fewer trials run at once."
)


def run_trials(
    records: SweepWriter,
    shared: SharedAssets,
    request: ResourceRequest,
    at_once: int,
    trackers: Sequence[tune.Callback],
) -> None:
    """Run the remaining trials on Ray Tune: `at_once` at a time, and more if the cluster gains room."""
    store = open_trial_store(records.directory)
    source = _Source(records, shared, store, request, at_once)
    asha = scheduler(records.state)
    local = records.plan.config.cluster.local
    switches = {
        "RAY_AIR_NEW_OUTPUT": "0",  # The new one prints a heading even when told to be silent.
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A failure has no metrics.
        "TUNE_FORCE_TRIAL_CLEANUP_S": str(SECONDS_TO_STOP),
        "TUNE_MAX_PENDING_TRIALS_PG": str(at_once),
    }
    try:
        with (
            TemporaryDirectory(prefix="evolvesim-") as storage,
            patching.environment(switches),
            _own_ctrl_c(),
        ):
            tune.run(
                tune.with_parameters(SimulationTrial, store=store, request=request, state=records.state),
                name=records.directory.name,
                search_alg=source,
                num_samples=-1,
                scheduler=asha,
                # Unless it is local, the trial's own process only waits, and takes no share of the bundles.
                resources_per_trial=tune.PlacementGroupFactory([{}] * (not local) + request.bundles),
                reuse_actors=True,
                max_failures=1,
                raise_on_failed_trial=False,
                callbacks=[_Relay(records, store, asha), *trackers],
                trial_name_creator=lambda trial: trial_name(trial.config["trial"]),
                trial_dirname_creator=lambda trial: trial.trial_id,
                storage_path=storage,
                verbose=0,
            )
    finally:
        ray.kill(store)
        records.set_aside()
    if records.state.ended < records.state.planned:
        raise KeyboardInterrupt  # Tune caught it, to end the trials' actors.


class _Source(Searcher):
    """A searcher that gives Tune the unfinished trials, and then new ones."""

    def __init__(
        self, records: SweepWriter, shared: SharedAssets, store: Any, request: ResourceRequest, at_once: int
    ) -> None:
        super().__init__(metric="promise", mode="max")
        self._records, self._shared, self._store, self._at_once = records, shared, store, at_once
        self._seed = records.plan.config.seed
        self._given: set[int] = set()
        cap = records.plan.config.cluster.max_cores
        self._most = cap // (request.workers * request.threads) if cap else MOST_TRIALS

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        state = self._records.state
        queued = sum(trial.status == "waiting" and trial.number in self._given for trial in state.trials)
        running = state.count("running")
        # One trial waits, for actors that come free or a new node. More would be drawn knowing less.
        if queued + running >= min(max(self._at_once, running + 1), self._most):
            return None
        while trial := self._next():
            self._given.add(trial.number)
            try:
                assignment = self._shared.assignment(self._records.plan.config_at(trial.settings))
            except InputError as error:
                self._records.failed(trial, str(error))
                continue
            ray.get(self._store.assign.remote(trial.number, assignment))
            return {"trial": trial.number, **trial.settings}
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing, since the sweep's state has the result already."""

    def _next(self) -> Trial | None:
        state = self._records.state
        for trial in state.trials:
            if not trial.is_over and trial.number not in self._given:
                return trial
        if len(state.trials) < state.planned:
            tried = [trial.settings for trial in state.trials]
            for point in candidates(state, self._seed):
                if point not in tried and (settings := self._records.plan.in_use(point)) not in tried:
                    state.trials.append(Trial(number=len(tried) + 1, settings=settings))
                    return state.trials[-1]
        state.planned = len(state.trials)  # A small space may hold fewer points than were asked for.
        return None


class _Relay(tune.Callback):
    def __init__(self, records: SweepWriter, store: Any, asha: Any) -> None:
        self._records, self._store, self._asha = records, store, asha

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._records.started(self._entry(trial))
        if self._asha:
            recall(self._asha, trial, self._entry(trial), self._records.state)

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
        if "report" in result:
            self._records.reported(self._entry(trial), Report.model_validate_json(result["report"]))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if failure := trial.last_result.get("failure"):
            self._records.failed(self._entry(trial), failure)
        else:
            self._records.ended(self._entry(trial), trial.last_result["completed"])
        self._store.forget.remote(trial.config["trial"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._records.failed(self._entry(trial), DIED)
        self._store.forget.remote(trial.config["trial"])

    def _entry(self, trial: Any) -> Trial:
        return self._records.state.trials[trial.config["trial"] - 1]


@contextmanager
def _own_ctrl_c() -> Iterator[None]:
    """Restore the SIGINT handler after the block.

    Tune leaves its own, which would swallow the next Ctrl-C.
    """
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
