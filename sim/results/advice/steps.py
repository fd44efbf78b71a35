"""What to try next, with the commands that do it."""

from collections.abc import Iterator
from importlib.util import find_spec

from sim.config.schema import GENERATED
from sim.results.advice.decision import Step, command
from sim.results.comparison import Comparison
from sim.results.directory import CLAIM, MODEL
from sim.results.effects import Effects
from sim.results.run import Run

ENOUGH_SEEDS = 3
USUAL_STRATEGIES = ("finetune", "er")


def is_synthetic(run: Run) -> bool:
    """Tell whether a run was on the demo's generated data."""
    return any(name.startswith(GENERATED) for name in run.summary.get("fitting", ()))


def after_tests(
    row: Effects, rivals: int, is_advised: bool, is_over_budget: bool, comparison: Comparison | None
) -> Iterator[Step]:
    """Yield the steps after a decision about `row`, which was one of `rivals`. The likeliest comes last."""
    run = row.runs[0]
    if is_synthetic(run):
        yield Step("The data here is synthetic. To decide about a real model, follow docs/tutorial.md.")
    elif not (row.learned and row.kept):
        yield Step(
            "Give it test data: --log holds a part of your log out, or add data.upstream and data.ood."
        )
    if is_advised and not is_synthetic(run):
        yield from ask(run)
    if run.config["stream"].get("last_part") and run.config["stream"].get("part") != "all":
        whole = command("run", "--config", run.path / CLAIM, "stream.part=all")
        yield Step("Its model has learned from only a part of the log. For one to ship:", whole)
    if not is_advised and row.learned and row.kept:
        yield search(run, "forget less" if is_over_budget else "learn more")
    if comparison and len(row.runs) < ENOUGH_SEEDS:
        yield more_seeds(comparison)
    elif not comparison and (rivals == 1 or len(row.runs) < ENOUGH_SEEDS):
        yield compare(row)


def ask(run: Run) -> Iterator[Step]:
    """Yield the step of asking a run's final version, if it has one that answers."""
    if run.scorecard.serves and (run.path / MODEL).is_dir():
        yield Step("Put your own questions to the old and the new version:", command("ask", run.path))


def search(run: Run, aim: str) -> Step:
    """Return the step of a sweep: of the run's strategy if that has a space of its own, or else of replay."""
    parts = run.summary["parts"]
    has_space = len(parts) == 1 and parts[0].isidentifier() and find_spec(f"tune_spaces.{parts[0]}")
    space = parts[0] if has_space else "er"
    return Step(
        f"Search for settings of {space} that {aim}:",
        command("sweep", "--config", run.path / CLAIM, "--space", space),
    )


def more_seeds(comparison: Comparison) -> Step:
    """Return the step of adding seeds to a comparison."""
    words = "--config", comparison.path / CLAIM, "--seeds", ENOUGH_SEEDS, "--out", comparison.path
    return Step("Add seeds, to see how much is luck. The finished runs are kept:", command("compare", *words))


def compare(row: Effects) -> Step:
    """Return the step of comparing a row's strategy with the usual ones."""
    run = row.runs[0]
    rows = ",".join(dict.fromkeys([*USUAL_STRATEGIES, run.config["strategy"]]))
    words = "--config", run.path / CLAIM, "--strategies", rows, "--seeds", ENOUGH_SEEDS
    return Step("Compare strategies over several seeds, to see how much is luck:", command("compare", *words))
