"""The decision that test sets support, on saved runs whose every answer is known."""

import json
import shlex

import numpy as np
import pytest
import yaml

from sim.commands.main import parse
from sim.metrics.builtin import METRICS
from sim.metrics.scorecard import Scorecard
from sim.results.advice.on_tests import decide
from sim.results.effects import Effects
from sim.results.gaps import unpaired_gap
from sim.results.run import Run

SIZE, AT_FIRST = 200, {"ukr": 80, "ekg": 0, "okg": 20, "far": 0, "later": 20}


@pytest.fixture
def saved(tmp_path):
    def save(
        label, seed=0, released=5, updated=(1, 2), unjudged=(), keys=("ukr", "ekg", "okg", "far"), **final
    ):
        """A run whose metrics end at `final`. The old queries in `unjudged` have no known answer."""
        first = {key: AT_FIRST[key] for key in keys}
        last, folder = first | final, tmp_path / f"it's {label} {seed}"
        card = Scorecard(metrics=tuple(METRICS[key].definition() for key in keys))
        summary = {
            "format": 2,
            "status": "completed",
            "seed": seed,
            "initial": first,
            "mean": last,
            "final": last,
        }
        summary |= {"scorecard": card.model_dump(), "counts": dict.fromkeys(keys, SIZE), "parts": [label]}
        summary |= {"seconds": {"update": 3}, "world_size": 1, "device": "cpu"}
        summary |= {"updates": {"released": released, "refused": 0, "steps": 1, "tokens": 1}}
        summary |= {"latency_ms": {"median": 1, "p95": 2}}
        tests = [
            {"set": key, "question": f"{key} {n}", "agreement": key == "ukr" and n in unjudged}
            | {"initial_correct": SIZE - n <= 2 * first[key], "correct": SIZE - n <= 2 * (last[key] or 0)}
            for key in keys
            if key != "far"
            for n in range(SIZE)
        ]
        folder.mkdir()
        (folder / "summary.json").write_text(json.dumps(summary))
        (folder / "config.yaml").write_text(
            yaml.dump({"strategy": label, "stream": {"episodes": 2}, "gate": {}})
        )
        tables = {"held_out": tests, "updates": [{"episode": each} for each in updated]}
        for name, rows in (tables | {"queries": [{"correct": True}] * 1200}).items():
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return Run(folder)

    return save


def text_of(decision):
    return " ".join([*decision.summary, *(line for own in decision.reasons.values() for line in own)])


@pytest.mark.parametrize(
    ("rows", "headline", "words"),
    [
        (
            {"finetune": {"ukr": 30, "okg": 90}, "er": {"ukr": 77, "okg": 50}},
            "Update with er.",
            "finetune lost 50.0",
        ),
        (
            {"mir": {"okg": 50}, "er": {"okg": 60, "far": 20}},
            "Update with mir.",
            "not shown to learn more than er",
        ),
        (
            {"finetune": {"ukr": 30, "okg": 90}, "er": {"ukr": 76.5, "okg": 50}},
            "Do not update.",
            "er learned, but lost 3.5",
        ),
        ({"er": {"ekg": 100, "far": 100}}, "Do not update.", "Wrong refusals (far) went from 0.0% to 100.0%"),
        ({"er": {"okg": 20.5}}, "Do not update.", "new skills learned may be noise"),
        (
            {"offline": {"okg": 90, "updated": [2]}, "er": {"okg": 50}},
            "Update with er.",
            "offline updates only once",
        ),
        ({"offline": {"okg": 90, "updated": [2]}}, "Update with offline.", "offline stands for retraining"),
        ({"frozen": {"released": 0}}, "Nothing was updated.", "No new version"),
        ({"er": {"keys": ["ukr"]}}, "These tests cannot tell whether to update.", "shows what er learned"),
        (
            {"er": {"okg": 90, "ukr": None}},
            "These tests cannot tell whether to update.",
            "show what er forgot",
        ),
    ],
)
def test_it_advises_what_learns_most_within_the_budget(saved, rows, headline, words):
    decision = decide({label: [saved(label, **own)] for label, own in rows.items()}, budget=3)
    assert decision.headline == headline
    assert words in text_of(decision)
    assert all(decision.reasons.values()) and decision.steps
    for step in filter(lambda step: step.command, decision.steps):
        assert "it's" in parse(shlex.split(step.command)[1:]).config


def test_each_figure_has_its_queries_and_a_loss_near_the_budget_is_not_sure(saved):
    text = text_of(decide({"er": [saved("er", 0, ukr=78, okg=50), saved("er", 1, ukr=77, okg=60)]}, budget=3))
    assert "Old skills kept (ukr) went from 80.0% to 77.5%, on 200 test queries: -2.5 ±" in text
    assert "Of the 160 that it used to get right, it now gets 5.0 wrong, on average" in text
    assert "may not be within the budget" in text and "means of 2 seeds" in text


def test_a_lead_is_clear_only_beyond_the_noise_of_both_seeds_and_queries(saved):
    learned = {"er": (68, 70, 72), "mir": (38, 39, 43), "l2": (70, 60, 71), "agem": (63, 65, 67)}
    learned["ewc"] = (53, 55, 57)
    rows = {
        label: [saved(label, seed, okg=okg) for seed, okg in enumerate(own)] for label, own in learned.items()
    }
    # By seed, the leads are 30 ± 2.5, 3 ± 15.5 and 5 ± 0. On 200 queries, 70% is ± 6.3 and 40% is ± 6.8.
    text = text_of(decide(rows, budget=3))
    assert "clearly learned more than mir (+30.0 ± 9.8)." in text
    assert "It learned more than ewc (+15.0 ± 9.5), but so narrowly" in text
    assert "not shown to learn more than l2 (+3.0 ± 18.1), agem (+5.0 ± 9.3)," in text
    alone = text_of(decide({label: runs[1:2] for label, runs in rows.items()}, budget=3))
    assert "than agem (+5.0), l2 (+10.0), ewc (+15.0), mir (+31.0)," in alone and "learned more" not in alone


def test_it_names_a_better_learner_that_only_just_missed_the_budget(saved):
    rows = {"er": (79, 50), "mir": (76.5, 60), "l2": (76.5, 40), "finetune": (50, 90)}
    decision = decide(
        {label: [saved(label, ukr=ukr, okg=okg)] for label, (ukr, okg) in rows.items()}, budget=3
    )
    assert decision.headline == "Update with er."
    assert "mir learned more, and did not clearly go over the budget." in decision.reasons["How sure"]


@pytest.mark.parametrize(("ukr", "is_said"), [(80, True), (78, True), (60, False), (None, False)])
def test_a_budget_that_held_is_known_only_for_a_stream_of_that_length(saved, ukr, is_said):
    text = text_of(decide({"er": [saved("er", ukr=ukr, okg=50)]}, budget=3))
    assert ("The budget held for a stream of 1,200 queries" in text) == is_said


def test_on_a_log_a_new_answer_that_nobody_judged_is_no_loss(saved):
    run = saved("er", keys=["ukr", "later"], unjudged=range(140), ukr=50, later=60)
    decision = decide({"er": [run]}, budget=3)
    assert decision.headline == "Update with er."
    assert "on 60 test queries" in text_of(decision) and "140 old queries that nobody judged" in text_of(
        decision
    )


def test_a_log_of_corrections_alone_cannot_show_that_nothing_was_lost(saved):
    run = saved("er", keys=["ukr", "later"], unjudged=range(40, SIZE), ukr=0, later=60)
    assert decide({"er": [run]}, budget=3).headline == "These tests cannot tell whether to update."


def test_the_next_comparison_keeps_every_strategy_and_a_sweep_the_budget(saved):
    steps = decide(
        {"er": [saved("er", ukr=78, okg=90)], "mir": [saved("mir", ukr=9, okg=90)]}, budget=1
    ).steps
    sweep, comparison = (parse(shlex.split(step.command)[1:]) for step in steps)
    assert (sweep.space, sweep.settings) == ("er", ["sweep.budget=1"])
    assert comparison.strategies == "finetune,er,mir" and "mir" in comparison.config


def test_an_accuracy_is_paired_and_any_other_share_is_not(saved):
    okg, far = Effects("er", [saved("er", keys=["ukr", "okg", "far"], okg=30, far=10)]).learned
    # 20 of 200 queries changed, all one way.
    assert okg.gap.error == pytest.approx(100 * np.sqrt(20 * 0.9 * 200 / 199 + 1) / 200)
    assert far.gap.error == pytest.approx(100 * np.sqrt((1 * 201 + 21 * 181) / 202**3))


@pytest.mark.parametrize(("before", "after", "size"), [(0.02, 0.1, 50), (0.5, 0.4, 200), (0.9, 0.99, 30)])
def test_the_unpaired_interval_holds_the_true_change_95_times_in_100(before, after, size):
    draws = 100 * np.random.default_rng(0).binomial(size, [before, after], (400, 2)) / size
    gaps = [unpaired_gap(first, [last], size) for first, last in draws]
    assert 0.92 <= np.mean([abs(gap.points - 100 * (after - before)) <= gap.margin for gap in gaps]) < 1
