"""A user's own question, put to the first and the final version of a saved run."""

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
        raise InputError(f"{run.path} has no model/. A comparison keeps them with compare.keep_models=true.")


def ask_both(run: Run, question: str, context: str, observer: Observer) -> dict[str, str]:
    check_askable(run)
    if not question.strip():
        raise InputError("The question is empty.")
    from sim.tasks.demo_model import cache_folder  # Bad input need not wait for transformers.
    from sim.tasks.opening import open_task

    # Adapters start as zero, and are merged into the exported weights.
    config = validate(ModelConfig, run.config["model"], "model.").model_copy(update={"lora": LoraConfig()})
    is_demo, demo = config.name == DEMO_MODEL, cache_folder(config)
    if is_demo and not demo.exists():
        raise InputError("The demo's first version is not on this machine. `evolvesim run` makes it.")
    names = {"first": str(demo) if is_demo else config.name, "final": str(run.path / "model")}
    tasks = {version: open_task(config.model_copy(update={"name": name})) for version, name in names.items()}
    if (demo.name if is_demo else tasks["first"].revision) != run.summary["fingerprints"]["model"]:
        observer.warn(f"{config.name} has changed since the run, so the first answer may not be f_0's.")
    query = Query(*fit_beginnings(question.strip(), context, tasks["final"]))
    if query != Query(question.strip(), context):
        observer.warn(f"Only the beginning was read: the run's limit is {config.max_input_tokens} tokens.")
    try:
        return {
            version: task.answer(task.load_model().eval(), [query], 1)[0][0]
            for version, task in tasks.items()
        }
    except TrainingError as error:
        raise InputError(f"Cannot ask {run.path}: {error}") from error
