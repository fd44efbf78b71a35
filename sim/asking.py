"""A user's own questions, put to the first or the final version of a saved run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster.errors import TrainingError
from sim.actors.messages import Query
from sim.config.schema import DEMO_MODEL, LoraConfig, ModelConfig
from sim.config.validation import validate
from sim.data.fitting import fit_beginnings
from sim.errors import InputError
from sim.results.run import Run
from sim.simulation.observer import Observer


def check_askable(run: Run) -> None:
    if run.config["task"] != "qa":
        raise InputError(f"{run.path} is a run of the dialogue task, whose model answers no questions.")
    if not run.completed:
        raise InputError(f"{run.path} has no final version yet. Finish it with `evolvesim run --resume`.")
    if not (run.path / "model").is_dir():
        raise InputError(
            f"{run.path} has no model/. A comparison keeps every seed's with compare.keep_models=true."
        )


class Model:
    """A run's final version, with its serving policy if it has one."""

    def __init__(self, run: Run | str | Path) -> None:
        run = run if isinstance(run, Run) else Run(run)
        check_askable(run)
        from sim.tasks.opening import open_task  # Bad input need not wait for transformers.
        from sim.tasks.version import load_version

        self._task = open_task(_model_config(run, str(run.path / "model")), with_policy=True)
        with _explained(run):
            self._version = load_version(self._task, run.path / "model", batch_tokens=1)

    def answer(self, question: str, context: str) -> str:
        """It reads as much of a long question and context as the run's limit allows."""
        return self._version.answer([self._query(question, context)])[0][0]

    def _query(self, question: str, context: str) -> Query:
        _check_question(question)
        return Query(*fit_beginnings(question.strip(), context, self._task))


def ask_both(run: Run, question: str, context: str, observer: Observer) -> dict[str, str]:
    check_askable(run)
    _check_question(question)
    from sim.tasks.demo_model import cache_folder
    from sim.tasks.opening import open_task

    name = run.config["model"]["name"]
    is_demo, demo = name == DEMO_MODEL, cache_folder(_model_config(run, name))
    if is_demo and not demo.exists():
        raise InputError("The demo's first version is not on this machine. `evolvesim run` makes it.")
    task, final = open_task(_model_config(run, str(demo) if is_demo else name)), Model(run)
    if (demo.name if is_demo else task.revision) != run.summary["fingerprints"]["model"]:
        observer.warn(f"{name} has changed since the run, so the first answer may not be f_0's.")
    query = final._query(question, context)
    if query != Query(question.strip(), context):
        observer.warn(
            f"Only the beginning was read: the run's limit is {task.config.max_input_tokens} tokens."
        )
    with _explained(run):
        first = task.answer(task.load_to_serve("cpu"), [query], 1)[0][0]
    return {"first": first, "final": final.answer(question, context)}


def _check_question(question: str) -> None:
    if not question.strip():
        raise InputError("The question is empty.")


def _model_config(run: Run, name: str) -> ModelConfig:
    # Adapters start as zero, and are merged into the exported weights.
    config = validate(ModelConfig, run.config["model"], "model.")
    precision = run.summary["precision"] if config.precision == "auto" else config.precision
    return config.model_copy(update={"name": name, "lora": LoraConfig(), "precision": precision})


@contextmanager
def _explained(run: Run) -> Iterator[None]:
    try:
        yield
    except TrainingError as error:
        raise InputError(f"Cannot ask {run.path}: {error}") from error
