"""`guarded`'s closed-form head against linear discriminants that are fitted to all points at once."""

from random import Random

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from strategies import Draft, Episode, Example
from strategies.discriminant import Discriminant
from strategies.guarded import Guarded


@pytest.mark.parametrize("seed", range(3))
def test_running_sums_give_the_likelihood_ratios_of_gaussians_with_one_covariance(seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(4, size=90)
    points, names = rng.normal(size=(90, 5)) + classes[:, None], ["", "a", "b", "c"]
    labels = [names[each].upper() if place > 40 else names[each] for place, each in enumerate(classes)]
    sums = Discriminant.empty(5)
    for part in np.array_split(np.arange(90), 7):
        sums = sums.adding(torch.tensor(points[part]), [labels[place] for place in part])
    means = np.array([points[classes == names.index(name)].mean(0) for name in sums.labels])
    covariance = np.cov((points - np.array([points[classes == each].mean(0) for each in classes])).T, ddof=0)
    covariance += 0.5 * np.trace(covariance) / 5 * np.eye(5)
    wanted = np.array([multivariate_normal(mean, covariance).logpdf(points) for mean in means]).T
    weights, biases = sums.fit(0.5)
    found = points @ weights.numpy() + biases.numpy()
    np.testing.assert_allclose(found - found[:, :1], wanted - wanted[:, :1], atol=1e-3)


class World:
    """Overlapping clusters, of which f_0 knows two without fault."""

    has_labels, abstention = True, "none"

    def __init__(self, seed):
        self.rng, self.features = Random(seed), {}

    def rows(self, count, labels):
        rows = [Example((len(self.features) + n,), (0,), self.rng.choice(labels)) for n in range(count)]
        for row in rows:
            self.features[row] = torch.tensor([self.rng.gauss(2.5 * (row.answers == own), 1) for own in ALL])
        return rows

    def drafts(self, rows, probe=None):
        known = [row.answers in KNOWN for row in rows]
        return [
            Draft(self.features[row], k, row.answers[0] if k else "a")
            for row, k in zip(rows, known, strict=True)
        ]

    def are_right(self, answers, rows):
        return [answer in row.answers for answer, row in zip(answers, rows, strict=True)]

    def abstains(self, text):
        return text == "none"

    def accuracy(self, policy, rows):
        served = type("Served", (), {"abstention": "none", "abstains": self.abstains})()
        served.drafts = lambda rows: [(draft.text, draft.features) for draft in self.drafts(rows)]
        answers = policy.respond(rows, served)
        return 100 * np.mean(
            [each.text in (row.answers or ["none"]) for each, row in zip(answers, rows, strict=True)]
        )


KNOWN, ALL = [("a",), ("b",)], [("a",), ("b",), ("c",), ("d",), ()]


def test_gains_on_new_labels_in_the_calibration_pool_pay_for_no_loss_on_old_ones():
    world = World(0)
    old = world.rows(300, KNOWN)
    guarded = Guarded(
        Guarded.Options(budget=2, margin=0), world, world.rows(80, KNOWN), old + world.rows(300, ALL[2:4])
    )
    guarded.start()
    guarded.select(episode := Episode(1, world.rows(200, ALL[2:]), []), [])
    guarded.after_update(episode)
    assert world.accuracy(guarded.policy(), old) >= 98


@pytest.mark.parametrize("budget", [2, 5])
def test_it_learns_new_labels_and_abstention_without_a_step_and_spends_its_budget(budget):
    world = World(budget)
    guarded = Guarded(
        Guarded.Options(budget=budget, margin=0), world, world.rows(80, KNOWN), world.rows(500, KNOWN)
    )
    guarded.start()
    episode = Episode(1, world.rows(200, ALL[2:]), world.rows(50, KNOWN))
    assert guarded.select(episode, episode.errors) == []
    guarded.after_update(episode)
    assert 100 - world.accuracy(guarded.policy(), guarded.calibration) == pytest.approx(budget - 0.4)
    assert world.accuracy(guarded.policy(), world.rows(300, ALL[2:4])) > 50
    assert world.accuracy(guarded.policy(), world.rows(300, ALL[4:])) > 40
