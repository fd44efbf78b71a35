"""The product's trainer on real DeepSpeed ranks, without Ray. As a program, it is one of two such ranks."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

from cluster.config import ClusterConfig
from cluster.engine import join_process_group
from cluster.snapshot import capture, restore
from cluster.trainer import Plan, Trainer
from strategies.combination import resolve
from tests.support import scenarios
from tests.support.tiny import task_of


def join(folder, rank, world_size):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=world_size)
    join_process_group(on_gpu=False)


def environment(rank, world_size):
    return {"RANK": str(rank), "WORLD_SIZE": str(world_size), "LOCAL_RANK": "0", "GLOO_SOCKET_IFNAME": "lo"}


def trainer_of(scenario, task, stage=2, seed=scenarios.SEED, extra_parts=None):
    parts = {
        name: (part, part.Options(**scenario.options(name)))
        for name, part in (resolve(scenario.strategy, stage) | (extra_parts or {})).items()
    }
    # Few tokens a pass, so that a rank accumulates over several.
    cluster = ClusterConfig(zero_stage=stage, pass_tokens=60)
    return Trainer(Plan(task, scenario.update, cluster, seed, parts, scenarios.upstream(task)))


def weights_of(trainer):
    engine = trainer.learner.engine
    return dict(engine.layout.gather(engine.weights))


def train(scenario, task, stage=2, **settings):
    trainer = trainer_of(scenario, task, stage, **settings)
    trainer.start()
    for episode in scenarios.episodes(task):
        trainer.update(episode)
    return trainer


def move_between_stages(task):
    scenario, episodes = scenarios.SCENARIOS["ewc"], scenarios.episodes(task)
    first, second = trainer_of(scenario, task, 1), trainer_of(scenario, task, 3)
    first.start()
    first.update(episodes[0])
    sent = [capture(first)]
    dist.broadcast_object_list(sent)
    restore(second, sent[0])
    for episode in episodes[1:]:
        second.update(episode)
    return second


def main(models, out, rank):
    torch.set_num_threads(1)
    join(out, rank, 2)
    tasks = {name: task_of(models / name) for name in ("t5", "bart")}
    results = {}
    for name, scenario in scenarios.SCENARIOS.items():
        for stage in scenario.stages:
            trainer = train(scenario, tasks[scenario.model], stage)
            engine = trainer.learner.engine
            assert (engine.world_size, engine.zero_stage) == (2, stage)
            results[name, stage] = weights_of(trainer)
            engine.close()
    moved = move_between_stages(tasks["t5"])
    results["moved"] = weights_of(moved)
    results["correct"] = moved.learner.correct(scenarios.upstream(tasks["t5"])[:7])
    if rank == 0:
        torch.save(results, out / "results.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
