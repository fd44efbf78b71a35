"""Labelled texts, as people save them, and the pools that they fill."""

import gzip
import json
from collections import Counter
from random import Random

import datasets
import pandas as pd
import pytest

from sim import InputError
from sim.config.data import DataConfig
from sim.config.layers import OfLog
from sim.core.samples import Sample
from sim.data.logs.layouts import PLAIN
from sim.data.logs.shapes import Shapes
from sim.data.split import split_corpus
from sim.resolve.components import Components, unused_keys
from sim.resolve.load import load_config
from sim.tasks.classify import clinc
from strategies import Query
from tests.support.assets import assets_of, read_corpus, unopened_task
from tests.support.tickets import KNOWN, NEW, tickets, write_model

WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "parquet": pd.DataFrame.to_parquet,
}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("encoder"))


def upstream(source):
    (samples,) = unopened_task("intents", upstream=[source]).read_corpus()["upstream"].values()
    return samples


def log_assets(table, path, model, **settings):
    table.to_csv(path, index=False)
    return assets_of(load_config(OfLog(path), {"model.name": str(model)} | settings))


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_label_is_read_as_it_is_and_an_empty_one_is_out_of_scope(tmp_path, suffix):
    table = tickets([*KNOWN, *NEW, ""], 40).assign(category="other", rating=5, kind="email")
    WRITERS[suffix](table, path := tmp_path / f"tickets.{suffix}")
    found = [(sample.question, "".join(sample.answers)) for sample in upstream(str(path))]
    assert found == list(zip(table["text"], table["label"], strict=True))


def test_class_labels_are_read_by_name_from_the_hub_and_from_parquet(tmp_path, hub):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"])
    )
    dataset = datasets.Dataset.from_dict({"text": list("xyz"), "label": [1, 0, -1]}, features)
    (tmp_path / "votes").mkdir()
    dataset.to_parquet(tmp_path / "votes/train.parquet")
    hub.push("owner/votes", tmp_path / "votes")
    for source in (str(tmp_path / "votes/train.parquet"), {"hub": "owner/votes"}):
        assert [sample.answers for sample in upstream(source)] == [("yes",), ("no",), ()]
        assert [sample.judged for sample in upstream(source)] == [True, True, False]


@pytest.mark.parametrize(("content", "cause"), [
    ("text,topic\nhello,a\n", "has no column 'label'. Name the column of labels"),
    ("text,label\nhello,a\n,b\n", "line 3: its 'text' is empty"),
    ("text,label\nhello,\n", "No record of .* has a label"),
    ("text,label\n", "holds no records"),
])  # fmt: skip
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(tmp_path, content, cause):
    (path := tmp_path / "bad.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        upstream(str(path))


@pytest.mark.parametrize("seed", range(3))
def test_case_and_outer_spaces_change_no_pool_and_no_first_version(tmp_path, encoder, seed):
    rng, clean = Random(seed), tickets([*KNOWN, *NEW], 200, seed)
    variants = [str] * 9 + [str.lower, str.upper, " {} ".format, "{}\u00a0".format]
    messy = clean.assign(label=[rng.choice(variants)(label) for label in clean["label"]])
    first, second = (
        log_assets(table, tmp_path / f"{n}.csv", encoder) for n, table in enumerate((clean, messy))
    )
    assert first.pools == second.pools and first.task.revision == second.task.revision
    assert {sample.answers[0] for sample in second.pools.stream.log} == {*KNOWN, *NEW}


def test_a_bare_encoder_learns_no_tested_text_and_no_later_label(tmp_path, encoder):
    log = pd.concat([tickets(KNOWN, 100), tickets([*KNOWN, *NEW], 100)])
    assets = log_assets(log, tmp_path / "log.csv", encoder)
    trained = {sample.question for sample in assets.task.base_recipe.samples}
    assert (
        trained
        and trained <= set(log["text"][:40])
        and sorted(assets.task.pretrained.labels) == sorted(KNOWN)
    )
    assert not assets.pools.held_out["far"]  # Nothing here is out of scope, so nothing is refused.
    assert trained.isdisjoint(each.question for own in assets.pools.held_out.values() for each in own)


@pytest.mark.parametrize(("own", "given", "wanted", "warns"), [
    (["BILLING", "zero"], ["Billing", "0"], {"BILLING", "0"}, False),
    (["LABEL_0", "LABEL_7"], ["0", "7", "007"], {"LABEL_0", "LABEL_7", "007"}, False),
    (["LABEL_0", "7"], ["0.0", "7.0"], {"LABEL_0", "7"}, False),
    (["good", "bad"], ["1", "0.0"], {"good", "bad"}, False),
    (["good", "bad"], ["0", "1", "7"], {"good", "bad", "7"}, False),
    (["-1", "1"], ["1", "-1"], {"1", "-1"}, False),
    (["good", "bad"], ["yes", "no"], {"yes", "no"}, True),
])  # fmt: skip
def test_a_classifier_keeps_its_labels_and_their_spelling(tmp_path, own, given, wanted, warns):
    assets = log_assets(
        tickets(KNOWN, 99).assign(label=(given * 99)[:99]),
        tmp_path / "log.csv",
        write_model(tmp_path / "own", labels=own),
    )
    assert assets.task.pretrained.labels == own and assets.task.base_recipe is None
    assert {sample.answers[0] for sample in assets.pools.stream.log} == wanted
    assert any("knows none of the data's labels" in warning for warning in assets.warnings) == warns


@pytest.mark.parametrize("missing", ["-1", "N/A", "#REF!"])
def test_a_withheld_label_is_counted_and_is_neither_a_label_nor_out_of_scope(tmp_path, missing):
    model = write_model(tmp_path / "own", labels=["good", "bad"])
    tickets(KNOWN, 90).assign(label=["0", "1", missing] * 30).to_csv(tmp_path / "seed.csv", index=False)
    log = tickets(NEW, 60, seed=1).assign(label=["good", "bad"] * 30)
    assets = log_assets(log, tmp_path / "log.csv", model, **{"data.upstream": str(tmp_path / "seed.csv")})
    assert {sample.answers for sample in assets.pools.labelled} == {("good",), ("bad",)}
    assert any("Unlabelled" in warning and "30 rows of seed" in warning for warning in assets.warnings)


@pytest.mark.parametrize(
    ("labels", "numbers"), [("ab", [1, 2]), ("ab", [-1, 1]), ("abc", [-1, 0, 1]), ("abcde", [1, 3, 5])]
)
def test_numbers_that_do_not_count_from_zero_are_refused(tmp_path, labels, numbers):
    log = tickets(KNOWN, 60).assign(label=(numbers * 60)[:60])
    with pytest.raises(InputError, match="counts its classes otherwise: 0 is a, 1 is b"):
        log_assets(log, tmp_path / "log.csv", write_model(tmp_path / "own", labels=list(labels)))


def test_a_sheet_that_is_sorted_by_label_is_shuffled_unless_it_has_times(tmp_path, encoder):
    table = tickets([*KNOWN, *NEW], 200).sort_values("label")
    table = pd.concat([table, table.query("label == 'Billing'")[:3].assign(label="billing")])
    table = pd.concat([table, table.query("label == 'NA'")[:3].assign(label="na")])[-200:]
    shuffled = log_assets(table, tmp_path / "a.csv", encoder)
    timed = log_assets(table.assign(time=range(200)), tmp_path / "b.csv", encoder)
    assert len({sample.answers for sample in shuffled.pools.held_out["later"]}) == 5
    assert any("shuffled" in warning for warning in shuffled.warnings)
    assert [sample.question for sample in timed.pools.stream.log] == list(table["text"][40:160])


def test_too_many_labels_are_refused_before_any_training(tmp_path, encoder):
    with pytest.raises(InputError, match=r"5 labels, and classify\.max_labels is 4"):
        log = pd.concat([tickets(KNOWN, 100), tickets(NEW, 100)])
        log_assets(log, tmp_path / "log.csv", encoder, **{"classify.max_labels": 4})


def test_a_log_is_classified_only_by_a_model_that_cannot_write(tmp_path, encoder, models):
    tickets(KNOWN, 50).to_csv(path := tmp_path / "log.csv", index=False)
    named = (encoder, write_model(tmp_path / "gpt2", "gpt2", KNOWN), models / "t5", models / "gpt2")
    configs = [load_config(OfLog(path), {"model.name": str(model)}) for model in named]
    assert [config.task for config in configs] == ["classify", "classify", "generate", "generate"]
    assert [bool(config.update.head_lr) for config in configs] == [True, True, False, False]
    assert load_config(OfLog(path), {"model.name": str(encoder), "update.epochs": 7}).update.epochs == 7


@pytest.mark.parametrize("seed", range(5))
def test_a_published_split_fills_its_own_pools_and_no_text_is_in_two(seed):
    rng = Random(seed)

    def source(name, splits):
        return [Sample(f"{name} {rng.randrange(600)}", split=rng.choice(splits)) for _ in range(400)]

    every, two = ("train", "validation", "test"), ("train", "test")
    corpus = {
        "upstream": {"a": source("a", every)},
        "upstream_test": {},
        "evolving": {"b": source("b", every)},
    }
    corpus["ood"] = {"c": source("c", every), "d": source("d", two), "e": source("e", ["test"])}
    split, pools_of = split_corpus(corpus, lambda sample: sample.question, seed), {}
    for pool, roles in split.items():
        for name, samples in (pair for sources in roles.values() for pair in sources.items()):
            validation = {"d": "train"}.get(name, "validation")
            wanted = {"test": "test", "validation": validation, "calibration": validation}.get(pool, "train")
            assert {sample.split for sample in samples} == {"test" if name == "e" else wanted}
            assert all(pools_of.setdefault(sample.question, pool) == pool for sample in samples)
    given = [sample for sources in corpus.values() for samples in sources.values() for sample in samples]
    assert pools_of.keys() == {sample.question for sample in given}
    assert all(
        pools_of[each.question] == "test" for each in given if each.split == "test" and each.question < "e"
    )


def test_the_hub_and_the_files_give_the_same_intents(real_data, monkeypatch):
    files = read_corpus(load_config("intents", {"data.dir": str(real_data)}))
    whole = json.loads(gzip.decompress((real_data / "clinc150/data_oos_plus.json.gz").read_bytes()))

    def load_dataset(name, config, split, **_):
        if name == clinc.ON_HUB:
            key, column = split.replace("validation", "val"), "intent"
            table = pd.DataFrame(whole[key] + whole[f"oos_{key}"], columns=["text", column])
        else:
            table, column = (
                pd.read_csv(real_data / f"banking77/{split}.csv.gz", names=["text", "label"])[1:],
                "label",
            )
        return datasets.Dataset.from_dict(table.to_dict("list")).class_encode_column(column)

    def contents(sources):
        return Counter((each.question, each.answers, each.split) for own in sources.values() for each in own)

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setattr("sim.data.hub.commit_of", lambda _: None)
    hub = read_corpus(load_config("intents"))
    assert all(contents(hub[role]) == contents(files[role]) for role in files)
    assert [len(files[role]) for role in files] == [len(hub[role]) for role in hub] == [5, 0, 1, 6]
    domains = json.loads((real_data / "clinc150/domains.json").read_text())
    assert {intent: domain for domain, own in domains.items() for intent in own} == clinc.DOMAIN_OF


def test_a_label_is_not_known_before_its_late_feedback_arrives(tmp_path, encoder):
    table = tickets([*KNOWN, "NA"], 200).assign(id=range(200), time=range(1000, 1200))
    late = table.query("label == 'NA'")
    late[["id"]].assign(answer="NA", time=late["time"].clip(lower=1150)).to_csv(
        tmp_path / "late.csv", index=False
    )
    table.loc[late.index, "label"] = ""
    assets = log_assets(
        table, tmp_path / "log.csv", encoder, **{"stream.feedback": str(tmp_path / "late.csv")}
    )
    assert ("NA",) in {sample.answers for sample in assets.pools.stream.log}
    assert {row.answers[0] for row in assets.memory} == set(assets.task.pretrained.labels) == set(KNOWN)


def test_a_bare_encoders_guesses_are_no_right_answers_and_one_label_is_enough(tmp_path, encoder):
    table = pd.concat([tickets(["0", ""], 100), tickets(KNOWN, 100)])
    assets = log_assets(table, tmp_path / "log.csv", encoder)
    assert {sample.answers for sample in assets.pools.labelled if sample.kind == "upstream"} == {("0",)}
    assert assets.task.pretrained.labels == ["0", "unanswerable"]


def test_the_inferred_limit_is_one_that_roberta_can_read(tmp_path):
    model = write_model(tmp_path / "own", "roberta", KNOWN, max_position_embeddings=34, pad_token_id=1)
    table = tickets(KNOWN, 50)
    task = log_assets(table.assign(text=table["text"] + " ba" * 40), tmp_path / "log.csv", model).task
    ids = task.encode_query(Query("ba " * 99))
    assert len(ids) == 32 and task.predict(task.pretrained.load_model(), [ids])[0] in KNOWN


@pytest.mark.parametrize(("names", "answer"), [
    ("text intent", "intent"),
    ("text category intent", "category"),
    ("prompt response rating intent", None),
])  # fmt: skip
def test_an_intent_is_the_label_only_if_nothing_else_is(names, answer):
    record = dict.fromkeys(names.split(), "a")
    assert Shapes(DataConfig(), lambda: [record], None).of(PLAIN, record).columns.answer == answer


def test_a_heads_learning_rate_is_said_to_do_nothing_in_a_task_without_labels():
    configs = [load_config(name, {"update.head_lr": 0.1}) for name in ("demo", "intents")]
    assert [len(unused_keys(config, Components(config))) for config in configs] == [1, 0]
