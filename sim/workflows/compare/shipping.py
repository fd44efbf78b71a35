"""The model to ship: the recommended strategy, run over the whole log."""

from pathlib import Path

from sim.core.errors import RunError
from sim.resolve.load import complete
from sim.results.advice.on_log import reasons
from sim.results.model_card import write_model_card
from sim.results.recommendation import Recommendation
from sim.results.run import Run
from sim.runtime.observer import Observer
from sim.workflows.compare.plan import ComparisonPlan
from sim.workflows.simulate import run_or_resume


def ship(recommendation: Recommendation, plan: ComparisonPlan, folder: Path, observer: Observer) -> None:
    """Run the recommended row in `folder`, or go on with it, and put the evidence on its model's card."""
    row = next(row for row in plan.rows if row.label == recommendation.strategy)
    whole = row.config.model_copy(update={"stream": row.config.stream.model_copy(update={"part": "all"})})
    config = complete(whole, may_be_unused=set())
    work = f"Running {row.label} over the whole log, for the model to ship"
    try:
        run_or_resume(config, folder, observer, work)
    except RunError as error:
        raise RunError(f"The comparison is saved, but the run over the whole log failed. {error}") from error
    write_model_card(Run(folder), reasons(recommendation))
