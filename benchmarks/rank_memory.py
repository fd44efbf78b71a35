"""A rank's peak memory, for each ZeRO stage, beside the cost model's: python benchmarks/rank_memory.py

Each case has new processes, and takes three steps of `er` on t5-small with rows of 256 random tokens.
"""

import resource
from random import Random

import ray
from cost_model import GIB, T5_SMALL

from cluster.connection import connect
from cluster.placement import Placement, fit
from cluster.rank import Rank
from cluster.ranks import start_training
from cluster.ray_ranks import ray_ranks
from cluster.trainer import TrainerSpec
from sim.resolve.components import task_of
from sim.resolve.load import load_config, parts_of
from strategies import Episode, Example

ROWS, TOKENS = 8, 256
CASES = [(ranks, stage, False) for ranks in (1, 2) for stage in (1, 2, 3)] + [(1, 2, True)]


def peak(ranks):
    usage = [
        rank.__ray_call__.remote(lambda _: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        for rank in ranks._actors
    ]
    return 1024 * max(ray.get(usage))


def measure(workers, stage, checkpointing, rows):
    cluster = {"workers": workers, "zero_stage": stage, "activation_checkpointing": checkpointing}
    config = load_config(
        "small", {"strategy": "er", "cluster": cluster, "update.epochs": 3, "params.er.replay_size": ROWS}
    )
    placement = Placement(fit(config.cluster)[0], "memory")
    ranks, task = ray_ranks(placement), task_of(config).opened()
    # The libraries alone: the task's arrival imports transformers.
    ray.get([rank.__ray_call__.remote(lambda _, task: None, task) for rank in ranks._actors])
    idle = peak(ranks)
    start_training(ranks, TrainerSpec(task, config.update, config.cluster, 0, parts_of(config), rows[ROWS:]))
    update = ranks.call(Rank.update, Episode(1, rows[:ROWS], []))
    found = peak(ranks)
    placement.release()
    planned = T5_SMALL.rank_bytes(workers, stage, ROWS * TOKENS // workers, TOKENS, checkpointing)
    print(
        f"{workers} ranks, stage {stage}{', checkpointing' * checkpointing}: {found / GIB:.2f} GiB, of which "
        f"{idle / GIB:.2f} idle; planned {(idle + planned) / GIB:.2f}; "
        f"{update.seconds / update.steps:.1f} s a step",
        flush=True,
    )


def main():
    rng = Random(0)
    tokens = [tuple(rng.choices(range(2, 32000), k=TOKENS)) for _ in range(2 * ROWS)]
    with connect():
        for case in CASES:
            measure(*case, [Example(row, row[:5], ()) for row in tokens])


if __name__ == "__main__":
    main()
