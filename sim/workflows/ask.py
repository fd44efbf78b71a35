"""A user's own questions, put to the versions of a saved run or of a server."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cluster.errors import TrainingError
from sim.config.schema import Config, LoraConfig, shared_settings
from sim.config.validation import validate
from sim.core.errors import InputError
from sim.core.files import write_whole
from sim.core.samples import Sample
from sim.data.logs.chats import as_query, messages_in
from sim.resolve.components import task_of
from sim.results.run import Run
from sim.results.storage.directory import STRATEGY_STATE, alone_in
from sim.runtime.observer import Observer
from sim.tasks.base import Task


def needs_context(settings: Mapping[str, Any]) -> bool:
    """Tell whether the task of a saved config takes a context beside its input."""
    return "context" in _task(settings).columns


class Model:
    """A run's final version, loaded on the CPU to answer questions, with its responders if it has any.

    Args:
        run: A finished run, or its directory.
    """

    def __init__(self, run: Run | str | Path) -> None:
        self._run = run = run if isinstance(run, Run) else Run(run)
        run.check_final_version()
        from sim.runtime.versions.export import load_version  # Bad input need not wait for torch.

        task = open_task(run, str(run.path / "model"))
        with _explained(run):
            self._version = load_version(task, run.path / "model", self._run.strategies)

    def answer(self, question: str | Sequence[Mapping[str, Any]], context: str = "") -> str:
        """Answer a question, of which it reads as much as the run's limit allows.

        Args:
            question: The task's input, or a list of messages in OpenAI's format.
            context: The text to answer from or, with messages, a system turn.
        """
        with _explained(self._run):
            return self._version.answer([self._truncated(question, context).query])[0][0].text

    def answers(self, questions: Iterable[str]) -> list[str]:
        """Answer many questions that have no context, in batches.

        Args:
            questions: The task's inputs.
        """
        queries = [self._truncated(question, "").query for question in questions]
        with _explained(self._run):
            return [answer.text for answer, _ in self._version.answer(queries)]

    def forget(self, question: str | Sequence[Mapping[str, Any]], context: str = "") -> None:
        """Erase the correction that is stored for this question, here and in the run's saved version.

        Args:
            question: The question or the messages, as they were corrected.
            context: Their context.
        """
        from cluster.training.snapshot import Snapshot
        from sim.runtime.versions.export import load_version
        from sim.runtime.versions.responders import responder_files

        query, folder = self._truncated(question, context).query, self._run.path
        with alone_in(folder), _explained(self._run):
            # Read anew, or what another process has erased since would be written back.
            saved = load_version(self._version.task, folder / "model", self._run.strategies)
            version = saved.without(query)
            if version is None:
                raise InputError(
                    f"{folder} has no stored correction for {query.question!r:.80}. Only `memory` can forget "
                    "one, and it needs the question and the context as they were corrected."
                )
            files = responder_files(version.responders, folder / "model")
            state = folder / STRATEGY_STATE
            if state.exists():  # First, so that a second try can finish the job.
                files = {state: Snapshot.read(state).without(query)} | files
            for path, content in files.items():
                write_whole(path, content.to_bytes())
        self._version = version

    def _truncated(self, question: str | Sequence[Mapping[str, Any]], context: str) -> Sample:
        return _sample(self._version.task, question, context)


def _sample(task: Task, question: str | Sequence[Mapping[str, Any]], context: str) -> Sample:
    chat = ""
    if not isinstance(question, str):
        system = [{"role": "system", "content": context}] if context.strip() else []
        try:
            question, context, chat = as_query(messages_in([*system, *question]), None)
        except ValueError as error:
            raise InputError(f"The messages cannot be used: {error}.") from error
    _check_question(question)
    return task.truncate_live(Sample(question.strip(), context, chat=chat, judged=False))


def ask_both(run: Run, question: str, context: str, observer: Observer) -> dict[str, str]:
    """Return the answers of a run's `first` and `final` version."""
    run.check_final_version()
    _check_question(question)
    from sim.runtime.inputs.base_model import is_untrained
    from sim.runtime.versions.version import Version

    name = run.base_model
    is_cached = run.facts.cached_base_model
    commit = run.facts.commits.get(name)
    task = None if is_cached and not Path(name).is_dir() else open_task(run, name, commit)
    if task is None or is_untrained(task):
        raise InputError(
            f"The first version, {name}, is not on this machine. A run with the same config makes it."
        )
    final = Model(run)
    if not is_cached and task.revision != run.facts.fingerprints.get("model", task.revision):
        observer.warn(f"{name} has changed since the run, so the first answer may not be f_0's.")
    sample = final._truncated(question, context)
    if sample.shortened:
        limit = task.config.model.max_input_tokens
        observer.warn(f"Only the beginning was read: the run's limit is {limit} tokens.")
    with _explained(run):
        ((first, _),) = Version.initial(task, "cpu", batch_tokens=1).answer([sample.query])
    return {"first": first.text, "final": final.answer(question, context)}


def ask_server(folder: Path, number: int | None, question: str, context: str) -> dict[int, str]:
    """Return the answers of a server's version 0 and of another, by default the live one, by number."""
    _check_question(question)
    from sim.workflows.serve.stored import ServerVersions  # Bad input need not wait for torch.

    versions, answers = ServerVersions(folder), {}
    for wanted in dict.fromkeys((versions.live if number is None else number, 0)):
        try:
            version = versions.load(wanted).version
            sample = _sample(version.task, [{"role": "user", "content": question}], context)
            ((answer, _),) = version.answer([sample.query])
        except TrainingError as error:
            raise InputError(f"Cannot ask {folder}: {error}") from error
        answers[wanted] = answer.text
    return dict(sorted(answers.items()))


def _check_question(question: str) -> None:
    if not question.strip():
        raise InputError("The question is empty.")


def _task(settings: Mapping[str, Any]) -> Task:
    return task_of(validate(Config, shared_settings(settings) | {"scorer": None}))  # Answering needs none.


def open_task(run: Run, name: str, revision: str | None = None) -> Task:
    """Return a run's task, opened on the model of this name."""
    # Adapters start as zero, and are merged into the exported weights.
    task = _task(run.config)
    config = task.config
    if config.model.endpoint:
        return task.opened(with_responders=True)
    precision = run.facts.precision if config.model.precision == "auto" else config.model.precision
    changes = {"name": name, "revision": revision, "lora": LoraConfig(), "precision": precision}
    return task.opened(config.model.model_copy(update=changes), with_responders=True)


@contextmanager
def _explained(run: Run) -> Iterator[None]:
    try:
        yield
    except TrainingError as error:
        raise InputError(f"Cannot ask {run.path}: {error}") from error
