"""Files of corrections, their pools and their stream."""

import json
from itertools import chain

import pandas as pd
import pytest

from sim.core.errors import InputError
from sim.resolve.load import load_config
from sim.resolve.resolved import ResolvedConfig
from tests.support.facts import corrections, write_scenario


@pytest.fixture
def build(models, tmp_path):
    def built(table=None, **more):
        resolved = ResolvedConfig(load_config("demo", write_scenario(tmp_path, models / "t5", table) | more))
        parts, corpus = resolved.components, resolved.read_corpus()
        pools = parts.task.opened().build_pools(corpus, [])
        return pools, parts.stream(parts.stream_options, resolved.config, pools.stream, parts.task.judge)

    return built


def read(path, **columns):
    config = load_config("facts", {"data.facts": str(path), "data.columns": columns})
    return list(chain(*ResolvedConfig(config).read_corpus()["facts"].values()))


def read_json(tmp_path, content):
    (tmp_path / "facts.json").write_text(json.dumps(content))
    return read(tmp_path / "facts.json")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_each_format_gives_the_same_corrections(tmp_path, suffix):
    table = corrections(5, 2).rename(columns=str.title)
    table.to_json(tmp_path / "facts.json", orient="records")
    getattr(table, f"to_{suffix.replace('xlsx', 'excel')}")(tmp_path / f"facts.{suffix}", index=False)
    assert read(tmp_path / f"facts.{suffix}") == (wanted := read(tmp_path / "facts.json"))
    assert len(wanted) == 9 and len(wanted[0].rephrased) == 2 and len(wanted[0].unrelated) == 6


def test_columns_can_have_other_names(tmp_path):
    (tmp_path / "f.csv").write_text("Asked,answer,Fix,time\nwho,wrong,right,soon\n")
    (found,) = read(tmp_path / "f.csv", input="Asked", answer="fix", time="none")
    assert (found.question, found.answers, found.time) == ("who", ("right",), None)


def test_a_bare_year_is_a_year_and_a_number_stays_as_it_is_spelt(tmp_path):
    (tmp_path / "f.csv").write_text(
        "question,answer,time,rephrased\nprice,1.50,2024,[a] or b\nprice,007,2023-06-01,\n"
    )
    new, old = read(tmp_path / "f.csv")
    assert new.time > old.time and (new.answers, old.answers, new.rephrased) == (
        ("1.50",),
        ("007",),
        ("[a] or b",),
    )


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"question": "q"}, "record 1: it has no 'answer'"),
        ({"answer": "a", "question": " "}, "it has no 'question'"),
        ({"question": "q", "answer": "a", "time": "soon"}, "'soon' is no time"),
        ({"question": "q", "answer": "a", "rephrased": [{"text": "r"}]}, "not a text or a list of texts"),
        ({"prompt": "q", "target": "a", "locality": "none"}, "'locality' is not a list"),
        ({"x": {"questions": {"generic": "q"}, "answers": ["Ada"]}}, "'Ada' has no date"),
        ("text", "not an object"),
    ],
)
def test_a_bad_record_is_named(tmp_path, record, message):
    with pytest.raises(InputError, match=message):
        read_json(tmp_path, [record])


def test_qaedit_loses_its_stray_star_and_spares_one_question_for_tuning(tmp_path):
    others = [{"loc": f"other {n}", "loc_ans": f"answer {n}"} for n in range(3)]
    fact, spare = read_json(
        tmp_path, [{"prompt": "q", "target": "Ada *", "rephrase": "r", "locality": others}]
    )
    assert (fact.answers, fact.rephrased, len(fact.unrelated)) == (("Ada",), ("r",), 3)
    assert (spare.question, spare.answers, spare.split) == ("other 2", ("answer 2",), "validation")


def test_a_related_question_has_the_subject_in_a_template_of_another_relation(tmp_path):
    edits = [
        ("{} speaks", "Ada", "Dutch"),
        ("{} writes in", "Bo", "Dutch"),
        ("The job of {} is", "Cy", "cook"),
    ]
    records = [
        {"prompt": template.format(subject), "subject": subject, "ground_truth": truth, "target_new": "x"}
        for template, subject, truth in edits
    ]
    first, second, third = (each.related for each in read_json(tmp_path, records))
    assert (first, second) == (("The job of Ada is",), ("The job of Bo is",))
    assert third in [("Cy speaks",), ("Cy writes in",)]


def test_dyknow_answers_are_ordered_by_their_start_and_hold_until_their_end(tmp_path):
    answers = [
        "Cy |S: +2010-00-00T00:00:00Z",
        "Ada |E: +1850-05-00T00:00:00Z",
        "Di |S: +2005-01-02T00:00:00Z",
    ]
    answers.append("Bo |S: +2000-00-00T00:00:00Z |E: +2005-01-02T00:00:00Z")
    fact = {"questions": {"generic": "The head is", "other": "It is led by"}, "answers": answers}
    found = read_json(tmp_path, {"firms": {"Acme": fact}})
    assert [each.answers for each in found] == [("Ada",), ("Bo",), ("Di",), ("Cy", "Di")]
    assert {(each.question, each.rephrased) for each in found} == {("The head is", ("It is led by",))}


@pytest.mark.parametrize("seed", range(3))
def test_no_question_is_in_two_pools_and_tuning_has_other_facts(build, seed):
    table = corrections(30, 5, seed)
    table["unrelated"] = [
        [*own, table["question"][3], table["rephrased"][9][0], "Shared"] for own in table["unrelated"]
    ]
    more = {"facts.test_size": 14, "stream.episodes": 9, "data.split_seed": seed}
    (test, _), (tuning, _) = (build(table, **more, **{"eval.pool": pool}) for pool in ("test", "validation"))
    groups = [test.memory, test.calibration]
    for pools in (test, tuning):
        assert list(pools.held_out["kept"]) == list(pools.stream.evolving[:14])
        groups += [pools.stream.evolving, pools.held_out["rephrased"], pools.held_out["unchanged"]]
    keys = [sample.input_key for group in groups for sample in group]
    assert all(groups) and len(set(keys)) == len(keys)
    assert (tuning.memory, tuning.calibration) == (test.memory, test.calibration)


def test_a_file_without_spare_facts_cannot_be_tuned_on(build):
    with pytest.raises(InputError, match=r"Set a lower facts\.test_size"):
        build(**{"eval.pool": "validation"})


@pytest.mark.parametrize("seed", range(4))
def test_each_change_is_asked_in_the_order_of_its_time_and_is_the_truth_from_then_on(build, seed):
    table = corrections(12, 6, seed)
    _, stream = build(table.sample(frac=1, random_state=seed), seed=seed, **{"stream.episodes": 8})
    told, changes, rephrased = {}, [], 0
    for number, samples in enumerate(stream.episodes, 1):
        assert len({each.question for each in samples}) == len(samples) <= 6
        for each in (stream.truth(sample, number) for sample in samples):
            if each.question != each.article:
                rephrased += 1
            elif each.answers[0] not in told.setdefault(each.article, []):
                changes.append((each.question, each.answers[0], number))
                told[each.article].append(each.answers[0])
            assert [*each.outdated, *each.answers] == told[each.article]
    found = table.merge(pd.DataFrame(changes, columns=["question", "answer", "episode"]))
    assert (
        len(found) == len(table) and found.sort_values(["time", "episode"])["episode"].is_monotonic_increasing
    )
    assert rephrased


def test_without_times_the_later_row_wins_and_the_seed_orders_the_facts(build):
    table = corrections(12, 3).drop(columns="time")
    (pools, first), (_, second) = (build(table, seed=seed) for seed in (0, 1))
    latest = table.groupby("question")["answer"].last().to_dict()
    assert {each.question: each.answers[0] for each in pools.held_out["kept"]} == latest
    assert first.episodes != second.episodes == build(table, seed=1)[1].episodes


def test_a_short_stream_takes_fewer_facts(build):
    pools, stream = build(corrections(40), **{"stream.episodes": 2})
    assert len(pools.held_out["kept"]) == 10 and list(map(len, stream.episodes)) == [5, 6]
