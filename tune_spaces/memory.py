"""The search space of the memory of corrections."""

from ray import tune

SPACE = {
    "strategy": "memory",
    "params.memory.least_similarity": tune.uniform(0.3, 1),
    "params.memory.rare_words": tune.uniform(0, 0.8),
}
