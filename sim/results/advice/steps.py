"""What to try next, with the commands that do it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec

from sim.config.data import GENERATED
from sim.config.layers import flatten
from sim.config.schema import StreamConfig
from sim.core.wording import as_typed
from sim.results.advice.phrases import has_starter_model
from sim.results.comparison import Comparison
from sim.results.decision.measured import Measured
from sim.results.decision.on_log import OnLog
from sim.results.decision.rule import Decision, Verdict
from sim.results.run import Run
from sim.results.storage.directory import CONFIG_FILE, MODEL

ENOUGH_SEEDS = 3
USUAL_STRATEGIES = ("finetune", "er")
SYNTHETIC = "The data is synthetic: these numbers show the machinery, not how real models behave."


@dataclass(frozen=True)
class Step:
    """Something to try next, and the command that does it, if there is one."""

    text: str
    command: str = ""


def next_steps(decision: Decision[Measured], comparison: Comparison | None) -> Iterator[Step]:
    """Yield the steps that follow from a decision."""
    row = decision.row
    if decision.verdict is not Verdict.NOTHING_UPDATED:
        if is_synthetic(row.runs[0]):
            yield Step("The data here is synthetic. To decide about a real model, follow docs/tutorial.md.")
        elif decision.strategy:
            yield from _use(row, comparison)
        yield from _train_on_the_whole_log(decision)
        if not decision.strategy:
            yield _improve(decision, comparison)
    yield from _against_luck(decision, comparison)


def is_synthetic(run: Run) -> bool:
    """Tell whether a run was on the demo's generated data."""
    return any(name.startswith(GENERATED) for name in run.facts.fitting)


def ask(run: Run) -> Iterator[Step]:
    """Yield the step of asking a run's final version, if it has one that answers."""
    if run.scorecard.serves and (run.path / MODEL).is_dir():
        yield Step("Put your own questions to the old and the new version:", _command("ask", run.path))


def _use(row: Measured, comparison: Comparison | None) -> Iterator[Step]:
    run = row.runs[0]
    if comparison and comparison.ship:
        serve = _command("serve", comparison.ship.path)
        yield Step("Serve it, and let it go on learning from feedback in the same way:", serve)
        yield from ask(comparison.ship)
    elif (run.path / MODEL).is_dir():
        yield from ask(run)
    elif comparison and _holds_out(run):
        whole = _command("run", "--config", run.path / CONFIG_FILE, "stream.part=all")
        yield Step(f"Make the model to ship, with {row.label} over the whole log:", whole)
    elif not _holds_out(run):
        again = _command("run", "--config", run.path / CONFIG_FILE)
        yield Step(f"This run of {row.label} kept no model. To make one:", again)


def _train_on_the_whole_log(decision: Decision[Measured]) -> Iterator[Step]:
    row, run = decision.row, decision.row.runs[0]
    whole = _command("run", "--config", run.path / CONFIG_FILE, "stream.part=all")
    if not isinstance(row, OnLog):
        if _holds_out(run) and not row.loses_to_logged:
            yield Step("Its model has learned from only a part of the log. For one to ship:", whole)
    elif not (decision.strategy or row.logged) and has_starter_model(run):
        yield Step("If you have no classifier yet, train one on the whole log:", whole)
    elif decision.verdict is Verdict.TOO_LITTLE_FEEDBACK:
        yield Step(f"To test {row.label} in a way of your own, train it on the whole log:", whole)


def _improve(decision: Decision[Measured], comparison: Comparison | None) -> Step:
    """Return the step that might turn this decision into an update."""
    row, run = decision.row, decision.row.runs[0]
    again = "Then try again, with a new --out."
    if row.has_guessing_judge:
        return Step(f"Use a stronger judge, or say what your users want in llm.rubric. {again}")
    if decision.verdict is Verdict.TOO_LITTLE_FEEDBACK:
        if row.logged and row.logged.hides_losses:
            return Step(f"Export the queries that got no complaint too, with their replies. {again}")
        return Step(
            "Give the right answer for a few hundred more of the log's queries, in this sheet. Then try "
            "again with stream.feedback=review.xlsx, and a new --out:",
            _command(
                "review", "--log", run.config["stream"].get("log"), "--out", "review.xlsx", *_reading(run)
            ),
        )
    if not (row.is_testable or (row.learning and row.forgetting)):
        if _holds_out(run):
            return Step("Give it more to test on: thumbs-up in the log, or data.upstream.")
        return Step("Give it more to test on: --log, or data.upstream and data.ood.")

    parts = run.facts.parts
    has_space = len(parts) == 1 and parts[0].isidentifier() and find_spec(f"tune_spaces.{parts[0]}")
    space = parts[0] if has_space else "er"
    aim = "forget less" if row.overshoot(decision.budget) else "learn more"
    # A row's own config lacks the options of the other strategies.
    config = (comparison or run).path / CONFIG_FILE
    search = _command("sweep", "--config", config, "--space", space, f"sweep.budget={decision.budget:g}")
    return Step(f"Search for settings of {space} that {aim}:", search)


def _against_luck(decision: Decision[Measured], comparison: Comparison | None) -> Iterator[Step]:
    """Yield the step that adds seeds or rivals, if there are too few."""
    rows = decision.candidates
    if comparison and not any(row.depends_on_seed for row in rows):
        return
    if comparison:
        if len(comparison.seeds) < ENOUGH_SEEDS:
            folder = comparison.path
            more = _command(
                "compare", "--config", folder / CONFIG_FILE, "--seeds", ENOUGH_SEEDS, "--out", folder
            )
            yield Step("Add seeds, to see how much is luck. The finished runs are kept:", more)
    elif len(rows) == 1 or any(len(row.runs) < ENOUGH_SEEDS for row in rows):
        tried = [row.runs[0].config["strategy"] for row in rows]
        strategies = ",".join(dict.fromkeys([*USUAL_STRATEGIES, *tried]))
        config = rows[-1].runs[0].path / CONFIG_FILE  # A run that was made beside another comes first.
        compare = _command("compare", "--config", config, "--strategies", strategies, "--seeds", ENOUGH_SEEDS)
        yield Step("Compare strategies over several seeds, to see how much is luck:", compare)


def _reading(run: Run) -> list[str]:
    """Return the settings that a run's log was read with, as they are typed."""
    settings = flatten(run.config)
    keys = ("data.columns.", "data.layout", "data.encoding", "data.day_first", "data.rating_scale")
    chosen = {key: value for key, value in settings.items() if key.startswith((*keys, "stream.feedback"))}
    return [f"{key}={as_typed(value)}" for key, value in chosen.items() if value is not None]


def _holds_out(run: Run) -> bool:
    return StreamConfig(**run.config["stream"]).holds_out


def _command(*words: object) -> str:
    """Return a command of evolvesim, in which users' text stays text."""
    return shlex.join(["evolvesim", *map(str, words)])
