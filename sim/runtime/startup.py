"""Starting a run's simulator, server and ranks."""

from typing import Any

from cluster.rank import Rank
from cluster.ranks import start_training
from cluster.training.snapshot import Snapshot
from cluster.training.trainer import TrainerSpec
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.migrations import faults_of_checkpoint
from sim.runtime.actors import ActorGroup
from sim.runtime.inputs.assets import RunAssets
from sim.runtime.inputs.base_model import needs_ranks
from sim.runtime.inputs.calibration import calibration_pool, calibration_warnings
from sim.runtime.inputs.memory import GIB, remedies
from sim.runtime.observer import Observer
from sim.runtime.server import Server, ServerSpec
from sim.runtime.simulator import Simulator, SimulatorSpec
from sim.runtime.versions.store import StoredVersion


def start_deployment(
    resolved: ResolvedConfig,
    assets: RunAssets,
    actors: ActorGroup,
    snapshot: Snapshot | None,
    observer: Observer,
) -> tuple[TrainerSpec, dict[str, Any]]:
    """Start the server on the first version, and the ranks on that or on `snapshot`.

    Return what the ranks were started with, and what a summary says of them and of the data.
    """
    config = resolved.config
    resolved.share()
    holds_weights = bool(assets.first and assets.first.has_weights)
    actors.place_trainer(needs_ranks=resolved.trains_weights or holds_weights)
    assets.make_ready(actors.ranks if needs_ranks(assets.task) else actors.trainer, observer)
    task = assets.task.training(config.model)
    if not resolved.is_live:  # Live traffic has no end, and so would fill any cache.
        task.language_model.reuses = "features" if resolved.learns or assets.first else "answers"
    matmul = actors.trainer.call(Rank.backend, config.cluster.matmul)
    tokens = config.cluster.serve_tokens
    was_warned = bool(calibration_warnings(resolved, assets.task, assets.pools.calibration))
    assets.fill_in_own_answers(
        lambda queries: actors.server.call(Server.base_answers, task, matmul, tokens, queries), observer
    )
    if not was_warned:  # That drops the calibration questions on which f_0 repeats a rejected reply.
        for warning in calibration_warnings(resolved, assets.task, assets.pools.calibration):
            assets.start_warnings[warning] = None
            observer.warn(warning)
    memory = _check_memory(resolved, assets, actors, observer)
    observer.stage("Loading the model")
    gate_samples = {kind: samples[: config.gate.size] for kind, samples in assets.gate_samples.items()}
    measures_drift = resolved.trains_weights and resolved.components.stream.serves
    serving = ServerSpec(
        resolved,
        task,
        matmul,
        gate_samples,
        known=dict(assets.baseline),
        first=assets.first,
        drift_samples=assets.pools.new_traffic(config.eval.kl_size) if measures_drift else (),
    )
    loading = actors.server.submit(Server.start, serving, actors.trainer)
    # The lists are copies, or a local run's strategy could shuffle them for the next run.
    spec = TrainerSpec(
        task,
        config.update,
        config.cluster.model_copy(update={"matmul": matmul}),
        config.seed,
        resolved.parts,
        [*assets.memory, *(assets.spare_examples() if resolved.starts_over else ())],
        calibration_pool(resolved, assets.task, assets.pools.calibration, assets.calibration),
        config.stream.episodes,
        resolved.fisher_files,
        beside_server=resolved.lag > 0,
        holds_weights=holds_weights,
        inherited=assets.first.inherited(resolved.parts) if assets.first else (),
    )
    start = snapshot or (assets.first.trainer if assets.first else None)
    engine = start_training(actors.trainer, spec, start, assets.fishers)
    loading()
    return spec, vars(engine) | {
        "fingerprints": assets.fingerprints(resolved),
        "calibration": assets.calibration_fingerprint,
        "earlier_strategies": assets.start.strategies if assets.start else None,
        "commits": assets.commits,
        "judge": assets.agreement,
        "estimated_gib": memory,
        "cached_base_model": assets.inputs.cached_base_model,
    }


def start_actors(
    resolved: ResolvedConfig,
    assets: RunAssets,
    actors: ActorGroup,
    checkpoint: StoredVersion | None,
    observer: Observer,
) -> dict[str, Any]:
    """Begin a run on all actors, and return what its summary says of them and of the data."""
    config, components = resolved.config, resolved.components
    snapshot = checkpoint.trainer if checkpoint else None
    _, summary = start_deployment(resolved, assets, actors, snapshot, observer)
    pools = assets.pools
    spec = SimulatorSpec(
        config=config,
        stream=components.stream,
        stream_options=components.stream_options,
        pool=pools.stream.copy(),
        held_out=pools.held_out,
        judge=assets.task.judge,
        metrics=components.metrics,
    )
    facts = actors.simulator.call(Simulator.start, spec)

    warnings = list(facts.warnings())
    if checkpoint:
        warnings += faults_of_checkpoint(checkpoint.progress.fingerprints, checkpoint.progress.episode)
    if config.feedback.delay + resolved.lag >= config.stream.episodes:
        warnings.append("With this feedback.delay and update.lag, the stream ends before any update does.")
    for warning in warnings:
        observer.warn(warning)
    return summary | {
        "test_sizes": {name: min(len(samples), config.eval.size) for name, samples in pools.held_out.items()},
        "fitting": pools.fitting,
        **facts.row(),
        "warnings": [*assets.warnings, *assets.start_warnings, *warnings],
    }


def _check_memory(
    resolved: ResolvedConfig, assets: RunAssets, actors: ActorGroup, observer: Observer
) -> dict[str, float]:
    """Return the run's estimate in GiB, after a warning if its first device has less."""
    device, capacity, ranks = actors.trainer.call(Rank.capacity)
    estimate = assets.estimate(resolved, device)
    if estimate is None:
        return {}
    needed = estimate.on_first_device(device == "cuda", ranks)
    if needed > capacity:
        place = "GPU" if device == "cuda" else "machine"
        observer.warn(
            f"This run may need {needed / GIB:.1f} GiB on a {place} that has {capacity / GIB:.1f}. "
            f"{remedies(resolved.config)}."
        )
    return {name: round(size / GIB, 2) for name, size in vars(estimate).items()}
