"""The final version of the run that `start_from` names, and what a new run takes over from it."""

from collections.abc import Iterator
from dataclasses import replace

from cluster.training.snapshot import DamagedError, Encoder, Snapshot
from sim.config.layers import flatten
from sim.config.schema import TRAINED_WEIGHTS, LoraConfig, ModelConfig
from sim.core.errors import InputError
from sim.resolve.load import responds
from sim.resolve.resolved import ResolvedConfig
from sim.results.run import Run
from sim.results.storage.directory import MODEL, STRATEGY_STATE
from sim.runtime.versions.responders import read_responders
from sim.runtime.versions.store import StoredVersion, VersionStore
from sim.tasks.base import Task

KEPT_OF_ADAPTERS = ("task", "weights")
"""What a finished run with LoRA keeps of its learner, since its `model/` has the adapters merged in."""


def final_version(run: Run, task: Task, revision: str, calibration: str) -> StoredVersion:
    """Read a finished run's last version, for a task that is open on its f_0.

    `revision` is the hash of that f_0, and `calibration` that of the pool that the strategy will get.
    Both must be the run's.
    """
    run.check_final_version()
    if run.facts.task != task.name:
        raise InputError(f"Cannot go on from {run.path}: its task is not {task.name}.")
    # The data first, since a first version that is trained on it changes with it.
    if run.facts.calibration not in (None, calibration):
        raise InputError(
            f"Cannot go on from {run.path}: its calibration pool would be another. "
            "Its data, its log and the settings that deal them to pools must stay as they were."
        )
    if run.facts.fingerprints.get("model", revision) != revision:
        raise InputError(
            f"Cannot go on from {run.path}: it started from another f_0 than {task.config.model.name} now is."
        )
    model, file = _model_of(run), run.path / STRATEGY_STATE
    if model.lora.rank and not file.exists():
        raise InputError(f"Cannot go on from {run.path}: it has no {STRATEGY_STATE}. Run its config again.")
    try:
        stored = StoredVersion(Snapshot({"parts": {}}, {}))
        if file.exists():
            stored = VersionStore(run.path, run.strategies).load(file.stem)
        state = stored.trainer
        responders = read_responders(run.path / MODEL, run.strategies) or stored.responders
    except DamagedError as error:
        raise InputError(f"Cannot go on from {run.path}: its stored state {error}.") from error
    except Exception as error:
        raise InputError(f"Cannot go on from {run.path}: {error}") from error
    if model.lora.rank or not run.facts.zero_stage:
        return StoredVersion(state, responders=responders)
    changes = {"name": str(run.path / MODEL), "revision": None, "lora": LoraConfig()}
    exported = task.opened(model.model_copy(update=changes), with_responders=True)
    module = exported.pretrained.load_mapped()
    weights = {
        f"{MODEL}/{name}": values.data for name, values in module.named_parameters() if values.requires_grad
    }
    learner = {
        "weights": {"Vector": MODEL},
        "task": Encoder().encode(exported.language_model.state(module), "the task"),
    }
    trainer = replace(state, tree=state.tree | learner, tensors=state.tensors | weights)
    return StoredVersion(trainer, responders=responders)


def differences(run: Run, final: StoredVersion, resolved: ResolvedConfig) -> Iterator[str]:
    """Yield a warning for whatever `resolved` does not take over from a run. Raise if it cannot go on."""
    config, model = resolved.config, _model_of(run)
    for key in TRAINED_WEIGHTS:
        if getattr(config.model, key) != getattr(model, key):
            raise InputError(f"Cannot go on from {run.path} with another model.{key} than it had.")
    saved = final.trainer.tree["parts"]
    for name, (part, _) in resolved.parts.items():
        if name not in saved and part.alone and responds(part) and final.has_weights:
            raise InputError(f"'{name}' works on f_0's own weights, and {run.path} has trained them.")
        if name not in saved:
            yield f"{run.path} has no state of '{name}', which starts with nothing of that run's feedback."
            continue
        old, new = flatten(run.config["params"].get(name, {})), flatten(config.params[name])
        for key in (key for key in new if old.get(key, new[key]) != new[key]):
            yield f"params.{name}.{key} was {old[key]}. What was built with that, as a memory's size, stays."
    inherited = final.inherited(resolved.parts)
    if resolved.trains_weights and any(kind.hides_weights for kind, _ in inherited):
        raise InputError(
            f"The head of {run.path} answers every query, so new weights would change nothing. "
            f"To train that model with {config.strategy}, start a run with model.name={run.path / MODEL}."
        )
    if len(inherited) > final.trainer.tree.get("inherited", 0):
        yield f"The serving policy of {run.path} stays in front of the weights, and learns no more."
    elif len(final.responders) - len(inherited) > sum(
        name in saved and responds(part) for name, (part, _) in resolved.parts.items()
    ):
        raise InputError(
            f"Keep all or none of the parts of {run.config['strategy']} that have a serving policy."
        )


def _model_of(run: Run) -> ModelConfig:
    return ModelConfig.model_validate(run.config["model"])
