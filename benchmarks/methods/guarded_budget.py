"""How often `guarded` exceeds its budget on other articles.

    python -m benchmarks.methods.guarded_budget DATA [POOL]

t5-small drafts each question once, and the drafts are kept in runs/. Each trial then draws a stream and six
calibration articles, fits `guarded`'s heads, and counts its loss on the remaining articles. No weights are
trained, so the whole loss is from abstaining. With the POOL `validation`, no test question is used.
"""

import sys
from collections import defaultdict
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import torch

from sim.core.hashing import digest
from sim.data.pools import Fitter
from sim.data.split import split_corpus
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from strategies import Draft, Episode
from strategies.calibration import CalibrationPool, Origin
from strategies.guarded import Guarded

CACHE = Path("runs/guarded-drafts.pt")
TRIALS, CALIBRATION_ARTICLES, PER_ARTICLE = 100, 6, 70
STREAMS = {128: (40, 44, 44), 560: (90, 380, 90)}
"""For each length of a stream, how many of its queries are upstream, evolving and OOD."""
RULES = {
    "margin=null": (None, True),
    "the bound, without articles": (Guarded.Options().margin, False),
    "the default": (Guarded.Options().margin, True),
}
"""Each rule's margin, and whether it is told the questions' articles."""


class FrozenLearner:
    """A learner whose weights stay f_0's, and which drafts each question once."""

    has_labels = False

    def __init__(self, task, rows, probe):
        saved = torch.load(CACHE) if CACHE.exists() else {}
        keys = {row: digest(row.question, row.context) for row in rows}
        if missing := [row for row in rows if keys[row] not in saved]:
            drafts = task.drafts(task.pretrained.load_to_serve("cpu"), missing, probe, 4096)
            saved |= {keys[row]: vars(draft) for row, draft in zip(missing, drafts, strict=True)}
            CACHE.parent.mkdir(exist_ok=True)
            torch.save(saved, CACHE)
        self.known = {row: Draft(**saved[key]) for row, key in keys.items()}

    def drafts(self, rows, probe=None):
        return [self.known[row] for row in rows]

    def correct(self, rows):
        return [self.known[row].correct for row in rows]

    def abstain_scores(self, policy, rows):
        return policy.scores(torch.stack([draft.features for draft in self.drafts(rows)]))[0].numpy()


def read(data, pool):
    """Return the learner, the held-out questions by article, the stream's by role, and unanswerable ones."""
    resolved = ResolvedConfig(load_config("small", {"data.dir": data}))
    task, corpus = resolved.components.task.opened(), resolved.read_corpus()
    split, fitter = split_corpus(corpus, task.group, 0), Fitter(task)

    def samples(pool, role, count=None, keep=lambda sample: True):
        for source, listed in split[pool][role].items():
            yield from islice(filter(keep, fitter.labelled(role, source, listed)), count)

    def example(sample):
        return task.example(sample.query, sample.answers, sample.scorer)

    articles = defaultdict(list)
    for name in dict.fromkeys(["calibration", "validation", pool]):
        for sample in samples(name, "upstream_test"):
            if len(articles[sample.article]) < PER_ARTICLE:
                articles[sample.article].append(example(sample))
    per_source = {"upstream": 90, "evolving": 190, "ood": 30}
    stream = [list(map(example, samples("validation_stream", *pair))) for pair in per_source.items()]
    unanswerable = list(map(example, samples(pool, "evolving", 60, lambda sample: not sample.answers)))
    rows = [row for listed in (*articles.values(), *stream, unanswerable) for row in listed]
    return (
        FrozenLearner(task, rows, resolved.config.params["guarded"]["probe"]),
        articles,
        stream,
        unanswerable,
    )


def trial(learner, articles, stream, unanswerable, counts, seed):
    """Yield each rule's figures on one stream and one choice of calibration articles."""
    rng = Random(seed)
    chosen = rng.sample(sorted(articles), CALIBRATION_ARTICLES)
    checks = [(row, name) for name in chosen for row in articles[name]]
    others = [row for name in sorted(articles.keys() - chosen) for row in articles[name]]
    feedback = [row for rows, count in zip(stream, counts, strict=True) for row in rng.sample(rows, count)]
    guarded = Guarded(Guarded.Options(), learner, [], [row for row, _ in checks])
    guarded.start()
    guarded.select(Episode(1, feedback, []), [])
    heads = guarded.heads()
    right = np.array(learner.correct(others))
    old, unseen = (learner.abstain_scores(heads, rows) for rows in (others, unanswerable))
    seen = learner.abstain_scores(heads, [row for row in feedback if not row.answers])
    for rule, (margin, knows_articles) in RULES.items():
        guarded.options = Guarded.Options(margin=margin)
        origins = [(row, Origin(name if knows_articles else row.question)) for row, name in checks]
        guarded.calibration = CalibrationPool([], origins)
        threshold = guarded.calibrated(heads).abstain_above
        lost = 100 * np.mean(right & (old > threshold))
        yield {
            "rule": rule,
            "over the budget, %": 100 * (lost > guarded.options.budget),
            "points lost": lost,
            "unseen declined, %": 100 * np.mean(unseen > threshold),
            "seen declined, %": 100 * np.mean(seen > threshold),
            "variance between articles": variance_between(right, old, guarded.options.budget),
        }


def variance_between(right, scores, points):
    """Return the loss's variance between articles over its squared mean, where it is `points` in all."""
    threshold = np.sort(scores[right])[-1 - round(points / 100 * len(right))]
    lost = (right & (scores > threshold)).reshape(-1, PER_ARTICLE)
    by_chance = lost.var(axis=1, ddof=1).mean() / PER_ARTICLE
    return (lost.mean(axis=1).var(ddof=1) - by_chance) / lost.mean() ** 2


def main(data, pool="test"):
    found = read(data, pool)
    rows = [
        {"queries": length, **figures}
        for length, counts in STREAMS.items()
        for seed in range(TRIALS)
        for figures in trial(*found, counts, seed)
    ]
    print(f"{len(found[1])} articles, {len(found[3])} unanswerable questions")
    print(pd.DataFrame(rows).groupby(["queries", "rule"], sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
