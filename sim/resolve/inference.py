"""The settings that `--log` takes from the log itself."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from math import ceil
from statistics import median

from cluster.shipping import ray_address
from sim.config.inheritance import combine
from sim.config.layers import FOR_LOGS, Layer, Tree, flatten, nest
from sim.config.schema import DEMO_MODEL, Config
from sim.core.errors import InputError
from sim.core.messages import LONGEST_TOKEN
from sim.core.samples import Sample
from sim.core.wording import counted
from sim.data.logs.parts import parts_of_log
from sim.data.logs.reader import NOTHING_TO_JUDGE_BY, LoggedQueries, logged_queries
from sim.models.anatomy import usable_positions
from sim.models.base import estimated_tokens
from sim.resolve.components import blaming_input, task_of, validated
from sim.tasks.base import Task
from sim.tasks.builtin import TASKS
from sim.tasks.reading import read_log
from sim.tasks.writing import SHORT_ANSWER

INPUT_LIMIT, ANSWER_LIMIT = "model.max_input_tokens", "model.max_answer_tokens"
LIMITS = {INPUT_LIMIT: (128, 2048), ANSWER_LIMIT: (16, 512)}
"""The least and the most that each limit is inferred to be."""
FITTING_SHARE = 0.99
"""The share of the log's texts that the limits are to hold whole."""
AROUND_INPUT = 64
"""The tokens that are left for the chat template."""
UNKNOWN_TOKENIZER = 2
"""The factor on an estimate of tokens, which is too low for code and for many languages."""
MOST_MEASURED = 2000
JUDGED_IN_AN_EPISODE = 32
FEWEST_EPISODES = 8
ONLY_THUMBS_DOWN = (
    "has only thumbs-down, so nothing could show whether an update helps. It needs corrections or thumbs-up "
    "too, which `evolvesim review` helps to get"
)


def with_inferred(layers: Sequence[Layer], above: Sequence[Layer]) -> list[Layer]:
    """Return `layers`, with what the log tells under them, if they stand on the config `log`.

    Args:
        layers: The layers of the config's files.
        above: The layers that will go over those, such as the command line's. They are not returned.
    """
    if all(layer.built_in != FOR_LOGS for layer in layers):
        return list(layers)
    given = flatten(combine([*layers, *above]))
    if not given.get("stream.log"):
        raise InputError(f"The config '{FOR_LOGS}' needs a log. Give --log FILE.")
    if not given.get("model.name"):
        raise InputError("--log needs the model to simulate. Add model.name=NAME, a hub name or a folder.")
    inferred: Tree = {}
    if "task" not in given:
        inferred["task"] = _matching_task(validated([*layers, *above]))
    task = task_of(validated([Layer(inferred), *layers, *above]))
    # A run that goes on keeps the defaults that it began with, which are in the layers below.
    kept = flatten(combine(list(takewhile(lambda layer: layer.built_in != FOR_LOGS, layers))))
    log_defaults = {key: kept.get(key, value) for key, value in task.settings_for_log().items()}
    if given.get("compare.minutes") and ray_address():
        log_defaults["compare.at_once"] = None
    with_defaults = []
    for layer in layers:
        with_defaults.append(layer)
        if layer.built_in == FOR_LOGS:
            with_defaults.append(Layer(nest(log_defaults), built_in=FOR_LOGS))
    config = validated([Layer(inferred), *with_defaults, *above])
    task = task_of(config)
    with blaming_input(task.classes):
        samples = read_log(task).samples
    if not any(sample.judged for sample in samples):
        cause = ONLY_THUMBS_DOWN if any(sample.rejected for sample in samples) else NOTHING_TO_JUDGE_BY
        raise InputError(f"{config.stream.log} {cause}.")
    inferred["stream.size"] = _episode_size(task, samples)
    if "update.epochs" not in given.keys() | log_defaults.keys():
        inferred |= _epochs(samples)
    if "scorer" not in given and task.free_text_scorer and _is_free_text(samples):
        inferred["scorer"] = task.free_text_scorer
    if config.model.name != DEMO_MODEL and not set(LIMITS) <= set(given):
        inferred |= _limits(task, samples, given)
    return [Layer(nest(inferred), built_in=FOR_LOGS), *with_defaults]


def describe_log(task: Task, log: LoggedQueries) -> Iterator[str]:
    """Yield sentences on how a log was read and split, and on the settings that it may have decided."""
    config, stream = task.config, task.config.stream
    if not log.samples:
        return
    fullest = {layout.title: layout for layout in sorted(log.layouts, key=lambda found: len(found.columns))}
    known = sum(sample.judged for sample in log.samples)
    yield (
        f"Log: {counted(len(log.samples), 'query', 'queries')}, {known:,} of them with a right answer. "
        f"Layout: {'; '.join(map(str, fullest.values()))}."
    )
    yield from log.findings
    if stream.first_part or stream.last_part:
        settings = {
            "task": task.name,
            "scorer": task.judge.scorer.name,
            INPUT_LIMIT: config.model.max_input_tokens,
            ANSWER_LIMIT: config.model.max_answer_tokens,
            "stream.size": stream.size,
        }
        typed = (f"{key}={value}" for key, value in settings.items() if key not in task.ignored_keys)
        yield f"Inferred, where you did not say: {' '.join(typed)}"
        parts = parts_of_log(config, len(log.samples))
        first = f"the first {len(parts.first):,} queries stand in for upstream data, " if parts.first else ""
        yield (
            f"Parts: {first}{len(parts.replayed):,} are replayed, "
            f"and {len(parts.later):,} later ones are held out."
        )


def _matching_task(config: Config) -> str:
    samples = logged_queries(config).samples
    architecture = None
    if not (config.model.name == DEMO_MODEL or config.model.endpoint):
        from sim.models.loading import read_architecture  # A bad log need not wait for transformers.

        architecture = read_architecture(config.model)
    return next(name for name, task in TASKS.items() if task.matches_log(samples, architecture))


def _episode_size(task: Task, samples: Sequence[Sample]) -> int:
    """Return a size that gives an update a few batches to learn from, the same whichever part is replayed."""
    replayed = 1 - task.config.stream.first_part - task.config.stream.last_part
    judged = replayed * sum(sample.judged for sample in samples)
    episodes = min(max(round(judged / JUDGED_IN_AN_EPISODE), FEWEST_EPISODES), task.most_log_episodes)
    return ceil(round(replayed * len(samples) / episodes, 6)) or 1


def _epochs(samples: Sequence[Sample]) -> Tree:
    """Return how long an update trains. Only a short answer can be seen to be fixed, by its wording."""
    return (
        {"update.epochs": 3} if _is_free_text(samples) else {"update.epochs": 10, "update.until_fixed": True}
    )


def _is_free_text(samples: Sequence[Sample]) -> bool:
    lengths = [len(sample.answers[0].split()) for sample in samples if sample.answers]
    return not lengths or median(lengths) > SHORT_ANSWER


def _limits(task: Task, samples: Sequence[Sample], given: Tree) -> dict[str, int]:
    files = None
    if not task.config.model.endpoint:
        from sim.models.loading import read_files  # Bad input need not wait for transformers.

        files = read_files(task.config.model)

    def limit(key: str, texts: list[str], more: int) -> int:
        least, most = LIMITS[key]
        chosen = [text[: most * LONGEST_TOKEN] for text in texts[:: len(texts) // MOST_MEASURED + 1]] or [""]
        if files:
            lengths = sorted(map(len, files.tokenizer(chosen, verbose=False)["input_ids"]))
        else:
            lengths = sorted(UNKNOWN_TOKENIZER * estimated_tokens(text) for text in chosen)
        needed = lengths[ceil(FITTING_SHARE * len(lengths)) - 1] + more
        return given.get(key) or min(max(8 * ceil(needed / 8), least), most)

    prompts = " ".join(task.prompts)
    queries = [sample.chat or f"{sample.question} {sample.context}" for sample in samples]
    inputs = limit(INPUT_LIMIT, [f"{prompts} {query}" for query in queries], AROUND_INPUT)
    right = limit(ANSWER_LIMIT, [sample.answers[0] for sample in samples if sample.answers], 2)
    # Or the model could not even repeat its own replies.
    answers = max(right, limit(ANSWER_LIMIT, [sample.logged for sample in samples if sample.logged], 2))
    if files and (positions := usable_positions(files.architecture)):
        answers = given.get(ANSWER_LIMIT) or min(answers, positions // 2)
        if ANSWER_LIMIT not in task.ignored_keys and not files.architecture.is_encoder_decoder:
            positions -= answers  # The prompt and the answer share them.
        inputs = max(8, min(inputs, positions))
    limits = {INPUT_LIMIT: inputs, ANSWER_LIMIT: answers}
    return {key: tokens for key, tokens in limits.items() if key not in task.ignored_keys}
