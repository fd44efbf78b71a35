import csv
import gzip
import io
import json

import pandas as pd
import pytest

from sim.config.data import HubSource
from sim.core.errors import InputError
from sim.data.hub import read_hub_rows
from sim.tasks.qa.layouts import to_records
from sim.tasks.qa.task import ON_HUB
from sim.tasks.reading import read_source
from tests.support.assets import unopened_task

ROWS = [
    {"id": "007", "question": "Which agent?", "context": 'He said, "007";\nthen left.', "answer": "007"},
    {"id": "b", "question": "Wer?", "context": "Jürgen wrote NA.", "answer": "NA"},
    {"id": "c", "question": "Why?", "context": "No reason is given.", "answer": ""},
]
WANTED = [
    (row["id"], row["question"], row["context"], (row["answer"],) * bool(row["answer"])) for row in ROWS
]
TASK = unopened_task()


def read(path):
    return [(r.id, r.question, r.context, r.answers) for r in read_source(TASK, str(path))]


def table(delimiter=",", header=tuple(ROWS[0]), ending="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *map(dict.values, ROWS)])
    return text.getvalue().replace("\n", ending)


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


SAVED = {
    "plain.csv": table(),
    "excel.csv": "\ufeff" + table(";", ending="\r\n"),
    "titled.csv": "Export of May\n\n" + table(header=(" ID", "Question ", "CONTEXT", "Answer")) + ",,,\n\n",
    "tall header.csv": table(header=(*ROWS[0], "model\noutput")),
    "with data.jsonl": lines(row | {"data": []} for row in ROWS),
    "tabs.tsv": table("\t"),
    "padded.csv": table().replace("007\n", "007,\n").replace("NA\n", "NA,\n").replace(".,\n", ".,,\n"),
    "joined.csv": "\ufeff" + table().replace("\nb,", '\n\ufeff"id",Question,context,answer\nb,'),
    "joined in another order.csv": table().partition("\nc,")[0]
    + "\nanswer,context,question,id\n,No reason is given.,Why?,c",
    "joined.jsonl": "".join("\ufeff" + lines([row]) for row in ROWS),
    "plain.jsonl": lines(ROWS),
    "windows.JSONL": "\ufeff" + lines(ROWS).replace("\n", "\r\n\r\n"),
    "array.json": json.dumps(ROWS, indent=2),
    "lists.jsonl": lines(
        {"id": key, "question": question, "context": context, "answers": answers, "other": 1}
        for key, question, context, answers in WANTED
    ),
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", SAVED)
def test_the_plain_record_however_it_is_saved(tmp_path, name, zipped):
    path, content = tmp_path / (name + ".gz" * zipped), SAVED[name].encode()
    path.write_bytes(gzip.compress(content, mtime=0) if zipped else content)
    assert read(path) == WANTED


@pytest.mark.parametrize("writer", ["parquet", "csv"])
def test_lists_of_answers_as_pandas_writes_them(tmp_path, writer):
    frame = pd.DataFrame(WANTED, columns=["id", "question", "context", "answers"])
    getattr(frame.assign(answers=frame["answers"].map(list)), f"to_{writer}")(tmp_path / f"rows.{writer}")
    assert read(tmp_path / f"rows.{writer}") == WANTED


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ("['tea', \"it's\"]", ("tea", "it's")),
        ("['tea' 'milk']", ("tea", "milk")),
        ("('tea', 'milk')", ("tea", "milk")),
        ("[np.str_('tea')]", ("tea",)),
        ('[{"name": "ada"}]', ('[{"name": "ada"}]',)),
        ("[]", ()),
        ("[0, 1]", ("[0, 1]",)),
        ("[sic]", ("[sic]",)),
        ('{"a": 1}', ('{"a": 1}',)),
    ],
)
def test_a_printed_list_under_answer_is_a_list_unless_the_context_has_it(tmp_path, cell, answers):
    pd.DataFrame([{"question": "q", "context": "It lies in [0, 1].", "answer": cell}]).to_csv(
        tmp_path / "a.csv"
    )
    assert read(tmp_path / "a.csv")[0][3] == answers


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("context", ["Dear Ada,\nyes, it is", "One is $1,200.\nTwo are $2,400."])
def test_prose_with_line_breaks_and_commas_is_one_cell(tmp_path, context, delimiter):
    (tmp_path / "a.csv").write_text(f'question|context|answer\nq|"{context}"|a\n'.replace("|", delimiter))
    assert read(tmp_path / "a.csv") == [("1", "q", context, ("a",))]


@pytest.mark.parametrize("gap", [",", ", ", "; ", "\t"])
@pytest.mark.parametrize(
    "text",
    [
        'question|context|answer\nq|"Big|a\nq|c|a\nq|It is 9"|a\n',
        'question|context|answer\nq|c|"a\nq|c|9"\n',
        'question|context|answer\n"Who|then?"|"Big|a\nq|It is 9"|"one|two"\n',
        'question|context|answer\nq|"Big|a|\nq|It is 9"|a|\n',
        'question|context|answer|note\nq|"Big|a\nq|It is 9"|a\n',
        'question|context|answer|note\nq|"Big|a|n\nq|It is 9"|a\n',
    ],
    ids=["context", "answer", "beside quoted cells", "padded", "short", "ragged"],
)
def test_a_stray_quote_swallows_no_row(tmp_path, text, gap):
    (tmp_path / "a.csv").write_text(text.replace("|", gap))
    with pytest.raises(InputError, match="opens on line 2 takes in"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("closing", ["", '"'])
def test_nor_does_one_in_the_header(tmp_path, closing):
    (tmp_path / "a.csv").write_text(f'question,context,answer,"size\nq,c,a,9{closing}\n' + "q,c,a,9\n" * 60)
    with pytest.raises(InputError, match="on line 1"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("context", ["Ada came.\nBen, too.", "Hello, Ada.\nIt is here.\nYours, Ben"])
def test_a_table_with_spaces_after_its_commas_may_hold_prose(tmp_path, context):
    (tmp_path / "a.csv").write_text(f'question, context, answer\nq, "{context}", a\n')
    assert read(tmp_path / "a.csv") == [("1", "q", context, ("a",))]


@pytest.mark.parametrize("cell", [3, "text", None, ["one"], [{"a": 1}], {"$oid": "5f"}], ids=str)
@pytest.mark.parametrize("name", ["paragraphs", "qas", "supporting_facts", "detected_answers", "_id", "qid"])
def test_a_column_that_shares_a_published_layouts_name_is_ignored(tmp_path, name, cell):
    (tmp_path / "a.jsonl").write_text(lines([{"question": "q", "context": "c", "answer": "a", name: cell}]))
    is_id = name.endswith("id") and cell in (3, "text")
    assert read(tmp_path / "a.jsonl") == [(str(cell) if is_id else "1", "q", "c", ("a",))]


def test_a_number_as_an_answer_keeps_its_spelling(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"question": "q", "context": "1.50", "answer": 1.50}')
    assert read(tmp_path / "a.jsonl") == [("1", "q", "1.50", ("1.50",))]


def test_whole_numbers_with_a_gap_stay_whole_and_a_missing_id_is_no_others(tmp_path):
    columns = {"id": [None, 1], "question": ["q"] * 2, "context": ["c"] * 2, "answer": [1999, None]}
    pd.DataFrame(columns).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == [("record-1", "q", "c", ("1999",)), ("1", "q", "c", ())]


def test_squad_v2(tmp_path):
    questions = [
        {"id": "1", "question": " Who? ", "answers": [{"text": "Ada", "answer_start": 0}] * 2},
        {"id": "2", "question": "When?", "answers": [], "plausible_answers": [{"text": "wrote"}]},
    ]
    article = {"title": "T", "paragraphs": [{"context": "Ada wrote.", "qas": questions}]}
    (tmp_path / "s.json").write_text(json.dumps({"version": "v2.0", "data": [article]}))
    assert read(tmp_path / "s.json") == [
        ("1", "Who?", "Ada wrote.", ("Ada",)),
        ("2", "When?", "Ada wrote.", ()),
    ]


def test_mrqa_spans_are_inclusive_and_give_the_target(tmp_path):
    detected = [{"text": "ada", "char_spans": [[4, 6]]}]
    question = {"qid": "x", "question": "Who?", "answers": ["lovelace", "ada"], "detected_answers": detected}
    (tmp_path / "m.jsonl").write_text(lines([{"header": {}}, {"context": "See Ada.", "qas": [question]}]))
    assert read(tmp_path / "m.jsonl") == [("x", "Who?", "See Ada.", ("Ada", "lovelace", "ada"))]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", lines(ROWS) + '{"question": ', "line 4 is malformed"),
        ("a.jsonl", lines([*ROWS, {"id": "z", "question": "q"}]), r"line 4 \(id z\): 'context' is missing"),
        ("a.jsonl", lines([ROWS[0] | {"question": " "}]), "'question' is empty"),
        ("a.jsonl", lines([{"question": "q", "context": "c", "label": "a"}]), "no 'answer' or 'answers'"),
        ("a.jsonl", "", "holds no records"),
        ("a.json", "[1]", "record 1: it is not an object"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.jsonl", lines(ROWS) + "[" * 100_000, "line 4 is nested too deeply"),
        ("a.csv", "question,context,answers\nq,c," + "[" * 100_000, "line 2: .*nested too deeply"),
        ("a.jsonl", lines([ROWS[0] | {"answers": "[" * 100_000}]), r"line 1 \(id 007\): .*nested too deeply"),
        ("a.csv", table().encode("latin-1"), "line 4: the text is not UTF-8"),
        ("a.csv", "question,context,answer\nq,one, two,a\n", "line 2 has more cells"),
        ("a.csv", "question,context,answer\nq,one, two,\nq,c,a\n", "line 2 has more cells.*4 under 3"),
        (
            "a.tsv",
            'question\tcontext\tanswer\n"Big?\tc\ta\nq\tc\ta\nIs it 9"\tc\ta\n',
            "opens on line 2 takes in",
        ),
        ("a.tsv", 'question\tcontext\tanswer\nq\tc\t"a\nq\tc\t9"\n', "opens on line 2 takes in"),
        ("a.csv", 'question,context,answer\nq,"Go, he said,a\nq,It is 9",a\n', "opens on line 2 takes in"),
        ("a.csv", "question,context,answer\nq,c,\"['a', None]\"\n", "line 2: .*is not a list"),
        ("a.csv", 'question,context,answer\nq,"open,a\n', "line 2 is malformed"),
        ("a.csv", "question,context,answer,Answer\nq,c,a,b\n", "two columns"),
        ("a.csv", "question,context,answer\nq,cut sho", "line 2 ends before its 'answer' cell"),
        ("a.jsonl", json.dumps(ROWS[0] | {"answer": "\ud83d"}), r"line 1 \(id 007\): .*half of a character"),
        ("a.csv", 'question,context,answer\nq,c,"[7, 8]"', "line 2: .*one answer or several"),
        ("a.tsv", 'question\tcontext\tanswer\tkind\n"Big?\tc\ta\nIs it 9"\tc\ta\n', "opens on line 2"),
        ("a.tsv", 'question\tcontext\tanswer\tnote\nq\t"Big\ta\n9"\tc\ta\n', "opens on line 2"),
        ("a.csv", "q,c,a\n", "no header row"),
        ("a.csv.gz", table(), "Not a gzipped file"),
        ("a.csv.gz", gzip.compress(table().encode(), mtime=0)[:-12], "ended before"),
        ("a.parquet", table(), "Cannot read"),
        ("a.xls", "", "must end in one of"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message) as raised:
        read(tmp_path / name)
    assert str(tmp_path / name) in str(raised.value)


@pytest.mark.parametrize(
    ("name", "questions", "unanswerable"),
    [
        ("squad1/train-v1.1.json.gz", 6575, 0),
        ("squad2/dev-v2.0.json.gz", 4935, 2545),
        ("hotpotqa/hotpot_distractor.json.gz", 1445, 0),
        ("mrqa/DROP.jsonl.gz", 1195, 0),
        ("mrqa/SearchQA.jsonl", 187, 0),
    ],
)
def test_real_files(real_data, name, questions, unanswerable):
    records = read(real_data / name)
    assert (len(records), sum(not answers for *_, answers in records)) == (questions, unanswerable)


@pytest.fixture
def no_hub(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "own"))


@pytest.mark.parametrize("pattern", ["squad*", "hotpot*", "mrqa*"])
def test_hub_columns_through_datasets(real_data, tmp_path, no_hub, pattern):
    samples = sorted((real_data / "hub_samples").glob(pattern))
    assert samples
    for sample in samples:
        (folder := tmp_path / sample.stem).mkdir()
        (folder / "train.jsonl").write_bytes(sample.read_bytes())
        columns = ON_HUB["ood"][0].columns if pattern == "mrqa*" else None
        records = to_records(read_hub_rows(HubSource(hub=str(folder), columns=columns)), "hub")
        assert records == read_source(TASK, str(sample))
        assert len(records) == 5
        assert any(record.answers and record.answers[0] in record.context for record in records)


def test_the_first_rows_of_one_folder_of_a_hub_dataset(no_hub, tmp_path):
    for folder in ("full", "another"):
        (tmp_path / "set" / folder).mkdir(parents=True)
        rows = (json.dumps({"text": f"{folder} {number}"}) for number in range(5))
        (tmp_path / "set" / folder / "train.jsonl").write_text("\n".join(rows))
    source = HubSource(hub=str(tmp_path / "set"), folder="full", rows=2)
    assert [row["text"] for _, row in read_hub_rows(source)] == ["full 0", "full 1"]


def test_a_hub_out_of_reach_points_to_files(no_hub):
    with pytest.raises(InputError, match=r"rajpurkar/squad.*data\.dir"):
        unopened_task(corpus="hub").read_corpus()


def test_a_list_that_is_given_wins_over_the_folder(tmp_path):
    (tmp_path / "mine.csv").write_text(table(), encoding="utf-8")
    task = unopened_task(
        dir=str(tmp_path), upstream=[tmp_path / "mine.csv"], upstream_test=[], evolving=[], ood=[]
    )
    assert {role: list(sources) for role, sources in task.read_corpus().items() if sources} == {
        "upstream": ["mine"]
    }
