"""The settings that `--log` takes from the log itself."""

from collections.abc import Iterator, Sequence
from math import ceil

from sim.config.inheritance import combine
from sim.config.layers import FOR_LOGS, Layer, Tree, flatten, nest
from sim.config.schema import DEMO_MODEL, Config
from sim.core.errors import InputError
from sim.core.samples import Sample
from sim.core.wording import counted
from sim.data.logs.parts import parts_of_log
from sim.data.logs.reader import NOTHING_TO_JUDGE_BY, LoggedQueries, logged_queries
from sim.data.rows import LONGEST_TOKEN
from sim.resolve.components import blaming_input, task_of, validated
from sim.tasks.base import Task
from sim.tasks.builtin import TASKS
from sim.tasks.reading import read_log

LIMITS = {"model.max_input_tokens": (128, 2048), "model.max_answer_tokens": (16, 512)}
"""The least and the most that each limit is inferred to be."""
FITTING_SHARE = 0.99
"""The share of the log's texts that the limits are to hold whole."""
AROUND_INPUT = 64
"""The tokens that are left for the chat template."""
MOST_MEASURED = 2000
JUDGED_IN_AN_EPISODE = 32
EPISODES = (8, 50)


def with_inferred(layers: Sequence[Layer], above: Sequence[Layer]) -> list[Layer]:
    """Return `layers`, with what the log tells under them, if they stand on the config `log`."""
    if all(layer.built_in != FOR_LOGS for layer in layers):
        return list(layers)
    given = flatten(combine(every := [*layers, *above]))
    if not given.get("stream.log"):
        raise InputError(f"The config '{FOR_LOGS}' needs a log. Give --log FILE.")
    if not given.get("model.name"):
        raise InputError("--log needs the model to simulate. Add model.name=NAME, a hub name or a folder.")
    inferred: Tree = {}
    if "task" not in given:
        inferred["task"] = _suited_task(validated(every))
    own = Layer(nest(task_of(validated([Layer(inferred), *every])).log_defaults), built_in=FOR_LOGS)
    layers = [each for layer in layers for each in ([layer, own] if layer.built_in == FOR_LOGS else [layer])]
    task = task_of(config := validated([Layer(inferred), *layers, *above]))
    with blaming_input(task.classes):
        samples = read_log(task).samples
    if not any(sample.judged for sample in samples):
        has_thumbs = any(sample.rejected for sample in samples)
        only_down = "has only thumbs down, which give nothing to learn. It needs corrections or thumbs up too"
        raise InputError(f"{config.stream.log} {only_down if has_thumbs else NOTHING_TO_JUDGE_BY}.")
    inferred["stream.size"] = _episode_size(config, samples)
    if config.model.name != DEMO_MODEL and not set(LIMITS) <= set(given):
        inferred |= _limits(task, samples, given)
    return [Layer(nest(inferred), built_in=FOR_LOGS), *layers]


def describe_log(task: Task, log: LoggedQueries) -> Iterator[str]:
    """Yield sentences on how a log was read and parted, and on the settings that it may have decided."""
    config, stream = task.config, task.config.stream
    if not log.samples:
        return
    fullest = {layout.title: layout for layout in sorted(log.layouts, key=lambda each: len(each.columns))}
    known = sum(sample.judged for sample in log.samples)
    yield (
        f"Log: {counted(len(log.samples), 'query', 'queries')}, {known:,} of them with a right answer. "
        f"Layout: {'; '.join(map(str, fullest.values()))}."
    )
    if stream.first_part or stream.last_part:
        model, parts = config.model, parts_of_log(config, len(log.samples))
        writes = "model.max_answer_tokens" not in task.ignored_keys
        yield (
            f"Inferred, where you did not say: task={task.name} scorer={task.judge.scorer.name} "
            f"model.max_input_tokens={model.max_input_tokens} "
            + f"model.max_answer_tokens={model.max_answer_tokens} " * writes
            + f"stream.size={stream.size}"
        )
        yield (
            "Parts: "
            + f"the first {len(parts.first):,} queries stand in for upstream data, " * bool(parts.first)
            + f"{len(parts.replayed):,} are replayed, and {len(parts.later):,} later ones are held out."
        )


def _suited_task(config: Config) -> str:
    samples = logged_queries(config).samples
    from sim.models.loading import read_architecture  # A bad log need not wait for transformers.

    architecture = None if config.model.name == DEMO_MODEL else read_architecture(config.model)
    return next(name for name, task in TASKS.items() if task.matches_log(samples, architecture))


def _episode_size(config: Config, samples: Sequence[Sample]) -> int:
    """Return a size that gives an update a few batches to learn from, the same whichever part is replayed."""
    replayed = 1 - config.stream.first_part - config.stream.last_part
    judged = replayed * sum(sample.judged for sample in samples)
    episodes = min(max(round(judged / JUDGED_IN_AN_EPISODE), EPISODES[0]), EPISODES[1])
    return ceil(round(replayed * len(samples) / episodes, 6)) or 1


def _limits(task: Task, samples: Sequence[Sample], given: Tree) -> dict[str, int]:
    from sim.models.loading import read_files, usable_positions  # Bad input need not wait for transformers.

    files = read_files(task.config.model)

    def limit(key: str, texts: list[str], more: int) -> int:
        least, most = LIMITS[key]
        chosen = [text[: most * LONGEST_TOKEN] for text in texts[:: len(texts) // MOST_MEASURED + 1]] or [""]
        lengths = sorted(map(len, files.tokenizer(chosen, verbose=False)["input_ids"]))
        needed = lengths[ceil(FITTING_SHARE * len(lengths)) - 1] + more
        return given.get(key) or min(max(8 * ceil(needed / 8), least), most)

    prompts = " ".join(task.prompts)
    texts = [f"{prompts} {each.chat or f'{each.question} {each.context}'}" for each in samples]
    inputs = limit("model.max_input_tokens", texts, AROUND_INPUT)
    answers = limit("model.max_answer_tokens", [each.answers[0] for each in samples if each.answers], 2)
    if positions := usable_positions(files.architecture):
        writes = "model.max_answer_tokens" not in task.ignored_keys
        shares_positions = writes and not files.architecture.is_encoder_decoder
        answers = given.get("model.max_answer_tokens") or min(answers, positions // 2)
        inputs = max(8, min(inputs, positions - answers * shares_positions))
    limits = zip(LIMITS, (inputs, answers), strict=True)
    return {key: tokens for key, tokens in limits if key not in task.ignored_keys}
