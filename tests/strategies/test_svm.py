"""The support vector machines, against scikit-learn's and against the conditions for a minimum."""

import pytest
import torch
from sklearn.svm import LinearSVC
from torch.nn.functional import one_hot

from strategies.svm import Features, fit_svm
from strategies.temperature import USUAL, Temperature


def problem(seed, rows=60, labels=4):
    """A matrix whole and as `Features`, its rows' labels, and their costs. A row and a column are empty."""
    torch.manual_seed(seed)
    dense, sparse = torch.randn(rows, 5), torch.randn(rows, 30) * (torch.rand(rows, 30) < 0.1)
    sparse[-1], sparse[:, -1] = 0, 0
    at = sparse.nonzero().T
    features = Features(dense, *at, sparse[tuple(at)], sparse_width=30)
    return torch.cat([dense, sparse], 1), features, torch.arange(rows) % labels, 0.2 + torch.rand(rows)


def objective(matrix, weights, signs, costs, offsets):
    shortfalls = (1 - signs * (offsets + matrix @ weights)).clamp(min=0) * signs.abs()
    return weights.square().sum() / 2 + (costs[:, None] * shortfalls.square()).sum()


@pytest.mark.parametrize("seed", range(3))
def test_the_weights_are_scikit_learns(seed):
    matrix, features, labels, costs = problem(seed)
    signs = 2.0 * one_hot(labels) - 1
    ours = fit_svm(features, signs, costs, torch.zeros_like(signs), tolerance=1e-10)
    theirs = LinearSVC(fit_intercept=False, tol=1e-9).fit(matrix.double(), labels, costs.double()).coef_
    torch.testing.assert_close(ours, torch.tensor(theirs).float().T, atol=2e-3, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_with_offsets_and_unknown_signs_it_ends_within_its_tolerance_from_any_start(seed):
    matrix, features, labels, costs = problem(seed)
    signs = (2.0 * one_hot(labels) - 1) * (torch.rand(60, 4) < 0.7)
    given = signs, costs, torch.randn(60, 4)
    exact = fit_svm(features, *given, tolerance=1e-10).requires_grad_()
    least = objective(matrix, exact, *given)
    assert torch.autograd.grad(least, exact)[0].abs().max() < 5e-3
    for start in (None, 3 * torch.randn(35, 4)):
        assert objective(matrix, fit_svm(features, *given, start), *given) <= least / 0.95


@pytest.mark.parametrize("true", [0.1, 0.5])
def test_the_temperature_is_the_one_that_the_labels_were_drawn_at_and_follows_a_change(true):
    torch.manual_seed(0)
    evidence = Temperature.unfitted()
    assert evidence.best == pytest.approx(USUAL, rel=0.06)
    for temperature in (1.0, true, true, true):
        scores = 0.5 * torch.randn(1500, 5)
        labels = torch.multinomial((scores / temperature).softmax(1), 1)[:, 0]
        evidence = evidence.after(scores, scores.argmax(1) == labels)
    assert evidence.best == pytest.approx(true, rel=0.15)
