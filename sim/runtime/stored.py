"""Stored versions that a deployment can go on from, among them the one that `start_from` names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cluster.rank import SavedResponder
from cluster.snapshot import Encoder, Snapshot
from sim.config.layers import flatten
from sim.config.schema import TRAINED_WEIGHTS, LoraConfig, ModelConfig
from sim.core.errors import InputError
from sim.resolve.load import Parts, responds
from sim.resolve.resolved import ResolvedConfig
from sim.results.directory import MODEL, STRATEGY_STATE
from sim.results.run import Run
from sim.runtime.responders import read_responders
from sim.runtime.version import Version
from sim.tasks.base import Task

KEPT_OF_ADAPTERS = ("task", "weights")
"""What a finished run with LoRA keeps of its learner, since its `model/` has the adapters merged in."""


@dataclass(frozen=True)
class StoredVersion:
    """A version, with the state in which the ranks made it."""

    trainer: Snapshot
    responders: Sequence[SavedResponder]

    @property
    def has_weights(self) -> bool:
        """Whether its weights have been trained, and so are not those of f_0."""
        return "weights" in self.trainer.tree

    def inherited(self, parts: Parts) -> Sequence[SavedResponder]:
        """Return the responders that stay as they are, since none of `parts` goes on making them."""
        tree = self.trainer.tree
        goes_on = any(name in tree["parts"] and responds(part) for name, (part, _) in parts.items())
        return self.responders[: tree.get("inherited", 0)] if goes_on else self.responders

    def over(self, other: Version, number: int) -> Version:
        """Return it as it serves. It takes the weights that are never trained from `other`."""
        weights = self.trainer.weights() if self.has_weights else ()
        version = other.successor(
            weights, self.responders, self.trainer.decode(self.trainer.tree.get("task"))
        )
        return replace(version, number=number)


def final_version(run: Run, task: Task, revision: str, calibration: str) -> StoredVersion:
    """Read a finished run's last version, for a task that is open on its f_0.

    `revision` is the hash of that f_0, and `calibration` that of the pool that the strategy will get.
    Both must be the run's.
    """
    run.check_final_version()
    if run.summary.get("task", "qa") != task.name:
        raise InputError(f"Cannot go on from {run.path}: its task is not {task.name}.")
    # The data first, since a first version that is trained on it changes with it.
    if run.summary.get("calibration", calibration) != calibration:
        raise InputError(
            f"Cannot go on from {run.path}: its calibration pool would be another. "
            "Its data, its log and the settings that deal them to pools must stay as they were."
        )
    if run.summary["fingerprints"].get("model", revision) != revision:
        raise InputError(
            f"Cannot go on from {run.path}: it started from another f_0 than {task.config.model.name} now is."
        )
    model, file = _model_of(run), run.path / STRATEGY_STATE
    if model.lora.rank and not file.exists():
        raise InputError(f"Cannot go on from {run.path}: it has no {STRATEGY_STATE}. Run its config again.")
    try:
        state = Snapshot.read(file) if file.exists() else Snapshot({"parts": {}}, {})
        if state.shards and not state.shards.is_whole():
            raise ValueError("a shard of its strategy's state is damaged or missing")
        state.share()
        responders = read_responders(run.path / MODEL, run.strategies)
    except Exception as error:
        raise InputError(f"Cannot go on from {run.path}: {error}") from error
    if model.lora.rank or not run.summary["zero_stage"]:
        return StoredVersion(state, responders)
    changes = {"name": str(run.path / MODEL), "revision": None, "lora": LoraConfig()}
    exported = task.opened(model.model_copy(update=changes), with_responders=True)
    module = exported.pretrained.load_mapped()
    weights = {f"{MODEL}/{name}": own.data for name, own in module.named_parameters() if own.requires_grad}
    learner = {
        "weights": {"Vector": MODEL},
        "task": Encoder().encode(exported.language_model.state(module), "the task"),
    }
    return StoredVersion(
        replace(state, tree=state.tree | learner, tensors=state.tensors | weights), responders
    )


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
    if len(inherited := final.inherited(resolved.parts)) > final.trainer.tree.get("inherited", 0):
        yield f"The serving policy of {run.path} stays in front of the weights, and learns no more."
    elif len(final.responders) - len(inherited) > sum(
        name in saved and responds(part) for name, (part, _) in resolved.parts.items()
    ):
        raise InputError(
            f"Keep all or none of the parts of {run.config['strategy']} that have a serving policy."
        )


def _model_of(run: Run) -> ModelConfig:
    return ModelConfig.model_validate(run.config["model"])
