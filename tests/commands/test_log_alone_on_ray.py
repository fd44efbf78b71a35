"""`--log` as a user types it: with a scorer of one's own, and the report in a browser."""

import pytest

import sim
from tests.support.command import evolvesim, succeeded
from tests.support.logs import chat_rows, write_lines

pytestmark = pytest.mark.slow
HOSTILE = "<script>document.title = 'ran'</script>"


@pytest.fixture(scope="module")
def arguments(models, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("log"), chat_rows(200, unjudged="tea")
    for row in rows:
        row["messages"][0]["content"] = HOSTILE
    write_lines(folder / "chats.jsonl", rows)
    (folder / "mine.py").write_text(
        "def starts(text, answers):\n    return text.startswith(tuple(answers))\n"
    )
    settings = ["model.max_answer_tokens=4", "scorer=mine.py:starts", "update.lr=0.03", "stream.size=30"]
    return folder, ["--log", "chats.jsonl", f"model.name={models / 'chat'}", *settings]


def test_one_command_leads_to_a_decision_and_a_second_changes_nothing(arguments, visit):
    folder, words = arguments
    words = [*words, "--strategies", "finetune,er,finetune@lora,er@lora"]  # `memory` would need downloads.
    first = succeeded(evolvesim("compare", *words, "--out", "compared", cwd=folder))
    comparison = sim.load(folder / "compared")
    weights = comparison.ship.path / "model/model.safetensors"
    written = weights.stat().st_mtime_ns
    assert list(comparison.runs) == ["frozen", "finetune", "er", "finetune@lora", "er@lora"]
    assert "task=generate scorer=starts" in first and str(weights.parent) in first
    page = visit(comparison.path / "report.html")
    assert page.inner_text("#decision > h2") == f"Update with {comparison.recommendation.strategy}."
    assert all(
        text in page.inner_text("#decision") for text in ("How sure", "What it cost", str(weights.parent))
    )
    assert "logged" in page.locator("#logged th").all_inner_texts() and "Against the logged replies" in first
    changed = page.locator("#changed details.row[open] h3:has-text('Changed') + div tr")
    run = comparison.runs[comparison.recommendation.strategy][0]
    assert (
        changed.count() - 1
        == len(run.held_out.query("set == 'ukr' and agreement == True and not correct"))
        > 0
    )
    assert page.title() != "ran" and HOSTILE in page.text_content("body")
    succeeded(evolvesim("compare", *words, "--out", "compared", cwd=folder))
    assert sim.load(folder / "compared").ship and weights.stat().st_mtime_ns == written


def test_a_sweep_needs_only_the_log_and_averages_its_seeds(arguments):
    folder, words = arguments
    (folder / "space.yaml").write_text("update.epochs: {grid_search: [3]}")
    words = [*words, "stream.size=8", "feedback.share=0.4"]
    succeeded(
        evolvesim("sweep", "--space", "space.yaml", *words, "sweep.seeds=2", "--out", "swept", cwd=folder)
    )
    sweep = sim.load(folder / "swept")
    (trial,) = sweep.runs.values()
    second = sim.simulate(
        trial.path / "config.yaml", {"seed": trial.summary["seed"] + 1}, out=folder / "second"
    )
    finals = [run.summary["final"]["csr"] for run in (trial, second)]
    assert finals[0] != finals[1] and sweep.table["csr"][0] == pytest.approx(sum(finals) / 2)
    assert (
        "the logged replies" in sweep.conclusion and 'id="logged"' in (sweep.path / "report.html").read_text()
    )
    tested = sweep.test.held_out.query("set == 'later'")["id"].astype(int)
    assert tested.min() >= 160 > trial.held_out["id"].astype(int).max()
