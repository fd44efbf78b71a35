"""`evolvesim review`, and its sheet's way back."""

from random import Random

import openpyxl
import pandas as pd
import pytest
import torch

import sim
from sim.commands.main import main
from sim.workflows.inspection import open_log
from sim.workflows.review.choosing import choose
from tests.support.exports import turn, write
from tests.support.tickets import KNOWN, tickets, write_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def review(tmp_path):
    encoder = write_model(tmp_path / "encoder")

    def review(rows, name, count=20):
        log, sheet = write(tmp_path / "log.jsonl", rows), tmp_path / name
        status = main(
            ["review", "--log", str(log), "--count", str(count), "--out", str(sheet), f"model.name={encoder}"]
        )
        return status, log, sheet

    return review


def routed(count=90):
    """A log without ids, in which every third reply is wrong and hardly any has feedback."""
    table = tickets(KNOWN, count).drop_duplicates("text")
    rows = [
        {"text": text, "reply": label if number % 3 else KNOWN[KNOWN.index(label) - 1]}
        | ({} if number % 10 != 1 else {"rating": "up"})
        for number, (text, label) in enumerate(table.itertuples(index=False))
    ]
    return rows, dict(table.itertuples(index=False))


@pytest.mark.parametrize("name", ["sheet.xlsx", "sheet.csv"])
def test_a_filled_sheet_goes_back_and_its_random_part_gives_the_accuracy(review, name, capfd):
    rows, truth = routed()
    status, log, sheet = review(rows, name)
    assert status == 0 and sheet.stat().st_mode & 0o077 == 0
    table = (pd.read_excel if name.endswith("xlsx") else pd.read_csv)(sheet, dtype=str, keep_default_na=False)
    assert len(table) == table["question"].nunique() == 20 and (table["why"] == "random").sum() == 5
    is_right = table["reply"] == table["question"].map(truth)
    table["correct"] = is_right.map({True: "Yes", False: "no"})
    table["answer"] = table["question"].map(truth).where(~is_right, "")
    write(sheet, table.to_dict("records"))

    known = sim.read_log(log, {"stream.feedback": str(sheet)}).set_index("input")["answers"]
    assert all(known[text] == [truth[text]] for text in table["question"])
    capfd.readouterr()
    assert main(["inspect", str(log), f"stream.feedback={sheet}"]) == 0
    shown = " ".join("".join(capfd.readouterr()).split())
    assert (
        f"Of 5 logged replies picked at random and reviewed, {is_right[table['why'] == 'random'].mean():.0%}"
        in shown
    )
    assert "Not read" not in shown and "left blank" not in shown
    assert review(rows, name)[0] == 2


def test_each_copy_of_a_chat_is_a_draw_of_its_own_even_in_a_log_without_feedback(review):
    rows = [{"messages": [turn("user", f"q{number % 2}"), turn("assistant", "r")]} for number in range(200)]
    _, log, sheet = review(rows, "sheet.csv", count=160)
    table = pd.read_csv(sheet).query("why == 'random'")
    assert len(table) == 40 and (table["reply"] == "r").all()
    table.assign(correct=table["question"] == "q0").to_csv(sheet, index=False)
    reviewed = open_log(log, {"stream.feedback": str(sheet)})
    assert sum(entry.sample.is_audited for _, entry in reviewed.entries()) == 40
    assert f"reviewed, {(table['question'] == 'q0').mean():.0%} are right" in reviewed.findings[0]


def test_users_text_is_no_formula(review):
    rows = [{"text": f"=HYPERLINK({n})\x07", "reply": f"@reply {n}", "comment": "+1"} for n in range(8)]
    cells = [cell for row in openpyxl.load_workbook(review(rows, "sheet.xlsx")[2]).active for cell in row]
    assert {cell.data_type for cell in cells if cell.value} == {"s"}
    assert sum(str(cell.value).startswith("=HYPERLINK") for cell in cells) == 8
    table = pd.read_csv(review(rows, "sheet.csv")[2])
    assert table["question"].str.startswith("'=").all() and table["reply"].str.startswith("'@").all()


@pytest.mark.parametrize(("name", "count"), [("sheet.txt", 5), ("no/sheet.csv", 5), ("sheet.csv", 0)])
def test_bad_arguments_are_refused(review, name, count):
    status, _, sheet = review(routed()[0], name, count)
    assert status == 2 and not sheet.exists()


def on_a_circle(texts):
    angles = torch.tensor([float(text) for text in texts]).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def test_it_finds_mistaken_feedback_and_the_border_between_labels():
    def label(angle):
        return "left" if angle > 90 else "right"

    angles = [*range(0, 60), *range(121, 181)]
    log = [
        sim.Sample(str(angle), answers=(label(180 - angle if angle in (7, 170) else angle),))
        for angle in angles
    ]
    log += [sim.Sample(str(angle + 0.5), judged=False) for angle in range(180)]
    Random(0).shuffle(log)
    chosen = choose(log, 12, on_a_circle)
    by_reason = {
        reason: {float(row.question) for row, why in chosen if why == reason} for _, reason in chosen
    }
    assert by_reason["likely mistake"] == {7, 170}
    assert len(by_reason["unsure"]) == 7 and all(abs(angle - 90) < 10 for angle in by_reason["unsure"])


def test_the_random_part_is_uniform_whatever_the_feedback():
    log = [
        sim.Sample(str(angle), answers=("a",), judged=angle < 10, logged="ab"[angle % 2])
        for angle in range(20)
    ]
    picks = [
        row.judged for seed in range(40) for row, why in choose(log, 20, on_a_circle, seed) if why == "random"
    ]
    assert len(picks) == 200 and 80 <= sum(picks) <= 120
