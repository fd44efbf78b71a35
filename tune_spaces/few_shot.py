"""The search space of few-shot prompting."""

from ray import tune

SPACE = {
    "strategy": "few_shot",
    "params.few_shot.count": tune.choice([1, 2, 4, 8]),
    "params.few_shot.least_similarity": tune.uniform(0.0, 0.8),
}
