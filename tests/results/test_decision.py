"""The decision that test sets support, on saved runs whose every answer is known."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml

from sim.commands.main import parse
from sim.metrics.builtin import METRICS
from sim.metrics.scorecard import Scorecard
from sim.results.advice.findings import strength
from sim.results.advice.writer import advise
from sim.results.decision.on_tests import decide_on_tests, measure
from sim.results.decision.rule import Verdict
from sim.results.evidence.gaps import unpaired_gap
from sim.results.run import Run

SIZE, AT_FIRST = 200, {"ukr": 80, "ekg": 0, "okg": 20, "far": 0, "later": 20}


@pytest.fixture
def saved(tmp_path):
    def save(
        label,
        seed=0,
        released=5,
        once=False,
        status="completed",
        unjudged=(),
        keys=("ukr", "ekg", "okg", "far"),
        **final,
    ):
        """A run whose metrics end at `final`. The old queries in `unjudged` have no known answer."""
        first = {key: AT_FIRST[key] for key in keys}
        last, folder = first | final, tmp_path / f"it's {label} {seed}"
        card = Scorecard(metrics=tuple(METRICS[key].definition() for key in keys))
        summary = {
            "format": 2,
            "status": status,
            "seed": seed,
            "initial": first,
            "mean": last,
            "final": last,
        }
        summary |= {"scorecard": card.model_dump(), "counts": dict.fromkeys(keys, SIZE), "parts": [label]}
        summary |= {"updates_once": once}
        summary |= {"seconds": {"update": 3}, "world_size": 1, "zero_stage": 2, "device": "cpu"}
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
            yaml.dump(
                {"strategy": label, "stream": {"size": 50}, "gate": {}, "model": {"lora": {"rank": None}}}
            )
        )
        for name, rows in {"held_out": tests, "queries": [{"correct": True}] * 1200}.items():
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return Run(folder)

    return save


@pytest.mark.parametrize(
    ("rows", "verdict", "label"),
    [
        ({"finetune": {"ukr": 30, "okg": 90}, "er": {"ukr": 77, "okg": 50}}, Verdict.UPDATE, "er"),
        ({"finetune": {"ukr": 30, "okg": 90}, "er": {"ukr": 76.5, "okg": 50}}, Verdict.DO_NOT_UPDATE, "er"),
        ({"mir": {"okg": 50}, "er": {"okg": 60, "far": 20}}, Verdict.UPDATE, "mir"),
        ({"mir": {"okg": 52, "ukr": 78}, "er": {"okg": 50}}, Verdict.UPDATE, "er"),
        ({"er": {"ekg": 100, "far": 100}}, Verdict.DO_NOT_UPDATE, "er"),
        ({"er": {"okg": 20.5}}, Verdict.DO_NOT_UPDATE, "er"),
        ({"offline": {"okg": 90, "once": True}, "er": {"okg": 50}}, Verdict.UPDATE, "er"),
        ({"offline": {"okg": 90, "once": True}}, Verdict.UPDATE, "offline"),
        ({"er": {"okg": 50}, "mir": {"okg": 90, "released": 1}}, Verdict.UPDATE, "mir"),
        ({"frozen": {"released": 0}}, Verdict.NOTHING_UPDATED, "frozen"),
        ({"er": {"keys": ["ukr"]}}, Verdict.CANNOT_TELL, "er"),
        ({"er": {"okg": 90, "ukr": None}}, Verdict.CANNOT_TELL, "er"),
    ],
)
def test_it_advises_what_learns_most_within_the_budget(saved, rows, verdict, label):
    decision = decide_on_tests({name: [saved(name, **final)] for name, final in rows.items()}, budget=3)
    assert (decision.verdict, decision.row.label) == (verdict, label)
    advice = advise(decision)
    assert advice.summary and all(advice.reasons.values()) and advice.steps
    for step in filter(lambda step: step.command, advice.steps):
        assert "it's" in parse(shlex.split(step.command)[1:]).config


def test_the_words_of_a_decision(saved):
    """The one test of the advice's prose. After a change of wording, check the new text and paste it in."""
    finals = {
        "er": [(78, 68), (77, 70), (78, 72)],
        "agem": [(77, 63), (78, 65), (77, 67)],
        "ewc": [(80, 55), (80, 57), (80, 59)],
        "l2": [(80, 38), (80, 39), (80, 43)],
        "mir": [(76.5, 80)] * 3,
        "finetune": [(50, 90)] * 3,
    }
    rows = {
        label: [saved(label, seed, ukr=ukr, okg=okg) for seed, (ukr, okg) in enumerate(seeds)]
        for label, seeds in finals.items()
    }
    rows["offline"] = [saved("offline", okg=95, once=True)]
    advice = advise(decide_on_tests(rows, budget=3))
    lines = [advice.headline, *advice.summary]
    for heading, sentences in advice.reasons.items():
        lines += ["", heading, *sentences]
    lines += ["", *(step.text for step in advice.steps), "", advice.table.caption]
    lines += [" | ".join(cells).strip() for cells in (advice.table.header, *advice.table.lines())]
    assert lines == Path(__file__).with_name("advice.txt").read_text().splitlines()


def test_a_lead_is_clear_only_beyond_the_noise_of_both_seeds_and_queries(saved):
    learned = {"er": (68, 70, 72), "mir": (38, 39, 43), "l2": (70, 60, 71), "agem": (63, 65, 67)}
    learned["ewc"] = (53, 55, 57)
    runs = {
        label: [saved(label, seed, okg=okg) for seed, okg in enumerate(ends)]
        for label, ends in learned.items()
    }

    def leads(seeds):
        first, *others = (measure(label, row[:seeds]) for label, row in runs.items())
        return [first.lead_over(other) for other in others]

    assert [strength(lead, 3) for lead in leads(3)] == ["clear", "unproven", "unproven", "narrow"]
    assert [strength(lead, 1) for lead in leads(1)] == ["one seed", "unproven", "unproven", "one seed"]
    # The seeds agree. On 200 queries, the standard errors of 70% and 65% are 3.23 and 3.36, and of 0% 0.49.
    assert leads(3)[2].margin == pytest.approx(1.96 * np.sqrt(3.23**2 + 3.36**2 + 4 * 0.49**2), abs=0.02)


@pytest.mark.parametrize(("ukr", "is_said"), [(80, True), (78, True), (60, False), (None, False)])
def test_a_budget_that_held_is_known_only_for_a_stream_of_that_length(saved, ukr, is_said):
    advice = advise(decide_on_tests({"er": [saved("er", ukr=ukr, okg=50)]}, budget=3))
    assert ("The budget held" in " ".join(advice.reasons["How sure"])) == is_said


def test_on_a_log_a_new_answer_that_nobody_judged_is_no_loss(saved):
    run = saved("er", keys=["ukr", "later"], unjudged=range(140), ukr=50, later=60)
    decision = decide_on_tests({"er": [run]}, budget=3)
    assert decision.strategy == "er"
    assert (decision.row.loss.queries, len(decision.row.unjudged)) == (60, 140)


def test_a_log_of_corrections_alone_cannot_show_that_nothing_was_lost(saved):
    run = saved("er", keys=["ukr", "later"], unjudged=range(40, SIZE), ukr=0, later=60)
    assert decide_on_tests({"er": [run]}, budget=3).verdict is Verdict.CANNOT_TELL


def test_the_next_comparison_keeps_every_strategy_and_a_sweep_the_budget(saved):
    rows = {"er": [saved("er", ukr=78, okg=90)], "mir": [saved("mir", ukr=9, okg=90)]}
    steps = advise(decide_on_tests(rows, budget=1)).steps
    sweep, comparison = (parse(shlex.split(step.command)[1:]) for step in steps)
    assert (sweep.space, sweep.settings) == ("er", ["sweep.budget=1"])
    assert comparison.strategies == "finetune,er,mir" and "mir" in comparison.config


def test_a_row_whose_run_failed_is_named(saved):
    rows = {"er": [saved("er", okg=90)], "mine": [saved("mine", status="failed")]}
    advice = advise(decide_on_tests(rows, budget=3), rows=rows)
    assert [line.split()[0] for line in advice.summary if "left out" in line] == ["mine"]


def test_an_accuracy_is_paired_and_any_other_share_is_not(saved):
    okg, far = measure("er", [saved("er", keys=["ukr", "okg", "far"], okg=30, far=10)]).learning
    # 20 of 200 queries changed, all one way.
    assert okg.gap.error == pytest.approx(100 * np.sqrt(20 * 0.9 * 200 / 199 + 1) / 200)
    assert far.gap.error == pytest.approx(100 * np.sqrt((1 * 201 + 21 * 181) / 202**3))


@pytest.mark.parametrize(("before", "after", "size"), [(0.02, 0.1, 50), (0.5, 0.4, 200), (0.9, 0.99, 30)])
def test_the_unpaired_interval_holds_the_true_change_95_times_in_100(before, after, size):
    draws = 100 * np.random.default_rng(0).binomial(size, [before, after], (400, 2)) / size
    gaps = [unpaired_gap(first, [last], size) for first, last in draws]
    assert 0.92 <= np.mean([abs(gap.points - 100 * (after - before)) <= gap.margin for gap in gaps]) < 1
