"""The release gate, on versions whose right answers are given."""

from types import SimpleNamespace

import pytest
from scipy.stats import binom

from sim.config.schema import GateConfig
from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.deployment.gate import Gate, questions_needed
from sim.runtime.deployment.marks import Marks
from sim.scorers.builtin import Exact
from sim.scorers.judge import Judge
from strategies import Answer
from tests.support.assets import assets_of

ROWS = {
    kind: [Sample(str(number), kind, ("right",)) for number in range(100)]
    for kind in ("upstream", "unanswerable")
}


def version(**percent):
    def answer(queries):
        right = [int(query.question) < percent[query.context] for query in queries]
        return [(Answer("right" if each else "wrong"), 0.0) for each in right]

    return Marks(SimpleNamespace(answer=answer, task=SimpleNamespace(judge=Judge(Exact()))))


@pytest.mark.parametrize(
    ("upstream", "unanswerable", "failing"),
    [(75, 45, None), (74, 100, "upstream"), (100, 44, "unanswerable")],
)
def test_a_gain_on_one_kind_hides_no_fall_on_another(upstream, unanswerable, failing):
    gate = Gate(ROWS, version(upstream=80, unanswerable=50), GateConfig(budget=5))
    verdict = gate.judge(version(upstream=upstream, unanswerable=unanswerable), parent=None)
    assert (None if verdict.passed else verdict.kind) == failing


@pytest.mark.parametrize(("upstream", "passed"), [(70, True), (69, False)])
def test_regressions_are_counted_over_all_questions_and_no_gain_makes_up_for_them(upstream, passed):
    gate = Gate(ROWS, version(upstream=80, unanswerable=0), GateConfig(nfr=5))
    verdict = gate.judge(version(upstream=upstream, unanswerable=100), parent=None)
    assert (verdict.passed, verdict.nfr) == (passed, (80 - upstream) / 2)


@pytest.mark.parametrize(
    ("count", "kept", "passed"), [(100, 85, True), (100, 84, False), (10, 7, True), (10, 6, False)]
)
def test_recent_corrections_may_fall_from_the_parents_by_the_budget_or_by_three(count, kept, passed):
    corrections = [Sample(str(number), "corrected", ("right",)) for number in range(count)]
    gate = Gate(ROWS, version(upstream=80, unanswerable=0), GateConfig(budget=5))
    verdict = gate.judge(version(upstream=100, corrected=kept), version(corrected=90), corrections)
    assert (verdict.passed, verdict.kind) == (passed, "recently corrected")


@pytest.mark.parametrize("budget", [1.5, 3, 5, 10, 50])
def test_a_gate_of_the_least_size_sees_its_budget(budget):
    size = questions_needed(budget)
    assert binom.pmf(0, size, budget / 100) < 0.05
    assert binom.cdf(size * budget / 100, size, min(1, 3 * budget / 100)) < 0.02


def admitted(is_new=True, **settings):
    config = load_config("demo", {"data.pool_size": 80, "gate.budget": 5} | settings)
    assets = assets_of(config)
    assets.add_run(ResolvedConfig(config), is_new)
    return assets


@pytest.mark.parametrize("key", ["gate.size", "data.pool_size"])
def test_a_gate_too_small_for_its_budget_is_refused_unless_its_run_has_begun(key):
    with pytest.raises(InputError, match=f"24 upstream questions could miss.*needs 60. Raise {key}"):
        admitted(**{key: 24})
    assert admitted(is_new=False, **{key: 24})


def test_the_gate_has_unanswerable_questions_and_strategies_have_none():
    assets = admitted()
    assert {kind: {bool(row.answers) for row in rows} for kind, rows in assets.gate_samples.items()} == {
        "upstream": {True},
        "answerable": {True},
        "unanswerable": {False},
    }
    assert all(row.answers for row in assets.calibration)
