"""EWC's time and memory on a rank: python benchmarks/costs/ewc_cost.py DATA_DIR [RANKS]

It trains the `dialogue` config's model on real turns in three ways, all under ZeRO stage 2: plain
fine-tuning, the sharded `ewc`, and the usual penalty, which is written into the loss from whole copies of
the Fisher and the anchor. Their steps take turns in one process. For memory, each has a process of its own.
"""

import os
import resource
import sys
import time
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from cluster.local import interface_variables
from cluster.process.environment import worker_variables
from cluster.training.trainer import Trainer, TrainerSpec
from sim.resolve.load import load_config, parts_of
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.inputs.assets import RunAssets
from strategies import Episode

WAYS = ("finetune", "ewc", "in the loss")
TIMED_STEPS = 12


def trainer_for(way, config, assets):
    parts = parts_of(config.model_copy(update={"strategy": "ewc" if way == "ewc" else "finetune"}))
    trainer = Trainer(TrainerSpec(assets.task, config.update, config.cluster, 0, parts, assets.memory))
    trainer.start()
    if way == "in the loss":
        add_penalty_to_loss(trainer.learner, assets.memory, config.params["ewc"])
    return trainer


def add_penalty_to_loss(learner, upstream, options):
    engine, plain = learner.engine, learner.engine.gradient
    fisher = dict(engine.layout.gather(learner.fisher(upstream[: options["fisher_size"]])._shard))
    anchor = {name: tensor.detach().clone() for name, tensor in engine.parameters.items()}

    def penalty():
        terms = ((fisher[name] * (now - anchor[name]) ** 2).sum() for name, now in engine.parameters.items())
        return options["coefficient"] / 2 * sum(terms) / engine.world_size

    engine.gradient = lambda passes: plain([*passes[:-1], lambda: passes[-1]() + penalty()])


def on_rank(rank, ranks, folder, config, assets, ways, steps, results):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK="0", **interface_variables())
    torch.set_num_threads(max(1, os.cpu_count() // ranks))
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=ranks)
    trainers = {way: trainer_for(way, config, assets) for way in ways}
    seconds, size = {way: [] for way in ways}, config.update.batch_size
    for step in range(steps):
        rows = [sample.example for sample in assets.pools.stream.evolving[step * size : (step + 1) * size]]
        for way in ways[step % len(ways) :] + ways[: step % len(ways)]:
            started = time.perf_counter()
            trainers[way].update(Episode(step + 1, rows, []))
            seconds[way].append(time.perf_counter() - started)
    results.put((seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20))


def run(ranks, *arguments):
    """Each way's seconds for each step, and the highest peak of any rank's resident memory, in GiB."""
    results = mp.get_context("spawn").SimpleQueue()
    with TemporaryDirectory() as folder:
        mp.spawn(on_rank, (ranks, folder, *arguments, results), nprocs=ranks)
    found = [results.get() for _ in range(ranks)]
    return found[0][0], max(peak for _, peak in found)


def main(data, ranks="1"):
    os.environ.update(worker_variables())  # As the ranks have it.
    settings = {"data.dir": data, "params.ewc.fisher_size": 2, "update.schedule": "constant"}
    config = load_config("dialogue", settings)
    resolved = ResolvedConfig(config)
    assets = RunAssets(resolved, resolved.read_corpus())
    seconds, _ = run(int(ranks), config, assets, WAYS, 1 + TIMED_STEPS)
    peaks = {way: run(int(ranks), config, assets, (way,), 3)[1] for way in WAYS}
    for way in WAYS:
        ratios = [own / plain for own, plain in zip(seconds[way][1:], seconds["finetune"][1:], strict=True)]
        low, middle, high = quantiles(ratios)
        print(
            f"{way:12} {median(seconds[way][1:]):.2f} s, ×{middle:.2f} (quartiles {low:.2f} to {high:.2f}); "
            f"peak {peaks[way]:.2f} GiB, {peaks[way] - peaks['finetune']:+.2f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
