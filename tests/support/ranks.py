"""The product's trainer on real DeepSpeed ranks, without Ray. As a program, it is one of two such ranks."""

import gc
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist

from cluster.config import ClusterConfig
from cluster.folders import Folder
from cluster.local import interface_variables
from cluster.training.engine import import_deepspeed
from cluster.training.trainer import Trainer, TrainerSpec
from cluster.training.trainer_state import capture, restore
from strategies import Loss
from strategies.combination import resolve
from tests.support import scenarios
from tests.support.tiny import examples

FISHERS = ("ewc", "dialogue", "decoder-only")


def environment(rank, world_size):
    return {"RANK": str(rank), "WORLD_SIZE": str(world_size), "LOCAL_RANK": "0", **interface_variables()}


def spec_of(scenario, task, stage=2, seed=scenarios.SEED, extra_parts=None, **settings):
    parts = {
        name: (part, part.Options(**scenario.options(name)))
        for name, part in (resolve(scenario.strategy, stage) | (extra_parts or {})).items()
    }
    # Few tokens a pass, so that a rank accumulates over several.
    cluster = ClusterConfig(zero_stage=stage, pass_tokens=60, **settings)
    calibration = examples(task, "upstream_test", 7)
    return TrainerSpec(task, scenario.update, cluster, seed, parts, scenarios.upstream(task), calibration)


def trainer_of(*arguments, **settings):
    return Trainer(spec_of(*arguments, **settings))


def weights_of(trainer):
    """The trainable weights. A strategy that trains none has no engine, and keeps f_0's."""
    if not trainer.spec.trains_weights:
        parameters = trainer.learner.model.named_parameters()
        return {name: parameter.detach() for name, parameter in parameters}
    engine = trainer.learner.engine
    return dict(engine.layout.gather(engine.weights.clone()))


def train(scenario, task, stage=2, **settings):
    trainer = trainer_of(scenario, task, stage, **settings)
    trainer.start()
    for episode in scenarios.episodes(task):
        trainer.update(episode)
    return trainer


def decisions_of(trainer):
    (policy,) = trainer.responders()
    return {"heads": policy.weights, "centres": policy.centres, **weights_of(trainer)}


def move_between_stages(task, folder):
    scenario, episodes = scenarios.SCENARIOS["ewc"], scenarios.episodes(task)
    first, second = trainer_of(scenario, task, 1), trainer_of(scenario, task, 3)
    first.start()
    first.update(episodes[0])
    sent = [capture(first, Folder(folder))]
    dist.broadcast_object_list(sent)
    restore(second, replace(sent[0], folder=Folder(folder)))
    for episode in episodes[1:]:
        second.update(episode)
    return second


def fisher_of(scenario, models, stage):
    """That of five examples, how many of its numbers this rank holds, and how many rows it ran."""
    task = scenario.task(models)
    learner = trainer_of(replace(scenario, strategy="finetune"), task, stage).learner
    with patch.object(task, "outputs", wraps=task.outputs) as outputs:
        shard = learner.fisher(scenarios.upstream(task)[:5])._shard
    rows = sum(len(call.args[1]) for call in outputs.call_args_list)
    return dict(learner.layout.gather(shard)), shard.numel(), rows


def on_policy(task, stage):
    """What a learner samples, and the gradient of a loss that leaves out a head on one of two ranks."""
    trainer = trainer_of(scenarios.SCENARIOS["finetune"], task, stage)
    trainer.start()
    learner, rows = trainer.learner, scenarios.upstream(task)[:3]
    samples = learner.sample([row.query for row in rows], temperature=1.5)
    on_features = Loss.of_rows(rows[:1], lambda row, output: output.features.square().sum())
    gradient = learner.gradient_of(on_features, learner.likelihood(rows[1:2]))
    return [list(map(str, replies)) for replies in samples], {
        name: gradient.tensor(name) for name in learner.shapes
    }


def main(models, out, rank):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{out}/store", rank=rank, world_size=2)
    t5 = scenarios.SCENARIOS["ewc"].task(models)
    import_deepspeed(on_gpu=False)
    gc.freeze()  # DeepSpeed collects several times as each engine starts.
    results = {}
    for name, scenario in scenarios.SCENARIOS.items():
        for stage in scenario.stages:
            trainer = train(scenario, scenario.task(models), stage)
            learner = trainer.learner
            assert (learner.world_size, learner.zero_stage) == (2, None if name == "frozen" else stage)
            results[name, stage] = weights_of(trainer)
            learner.close()
    for name, stage in product(FISHERS, (1, 2, 3)):
        results["fisher", name, stage] = fisher_of(scenarios.SCENARIOS[name], models, stage)
    results["guarded"] = decisions_of(train(scenarios.GUARDED, t5, stage=3))
    with patch.object(t5, "outputs", wraps=t5.outputs) as outputs:
        grace = train(scenarios.RESPONDING["grace"], t5)
    results["grace tokens"] = sum(
        t5.pretrained.length(row) for call in outputs.call_args_list for row in call.args[1]
    )
    results["grace tokens on all ranks"], results["grace"] = (
        grace.learner.tokens,
        grace.responders()[0].state(),
    )
    (lookup,) = train(scenarios.RESPONDING["memory"], t5).responders()
    results["memory"] = {"entries": dict(lookup.entries), "threshold": lookup.threshold}
    moved = move_between_stages(t5, out)
    results["moved"] = weights_of(moved)
    results["correct"] = moved.learner.correct(scenarios.upstream(t5)[:7])
    for stage in (2, 3):
        results["on policy", stage] = on_policy(scenarios.SCENARIOS["decoder-only"].task(models), stage)
    if rank == 0:
        torch.save(results, out / "results.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
