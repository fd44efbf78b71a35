"""The README of a run's model: how to use it, its prompt and limits, and its results."""

from collections.abc import Iterator, Mapping, Sequence
from textwrap import indent

import pandas as pd

from sim.core.files import follow_umask, write_whole
from sim.core.wording import as_markdown_text, counted
from sim.models.exports import REFIT_CODE, variant_in
from sim.results.run import Run
from sim.results.storage.directory import ADAPTER, MODEL, MODEL_CARD

BEHIND_A_POLICY = (
    "**This model answers through a serving policy.** Its weights alone would answer otherwise than its "
    "report says, so `from_pretrained` does not find them."
)
WITH_ITS_CODE = (
    f"transformers loads this folder, with the short `{REFIT_CODE}` in it. That needs no other package. "
    "The model lists the pairs of tokens and triples of characters that at least two of its texts share."
)
ONE_LINE = 'pipeline("text-classification", FOLDER, trust_remote_code=True)("a text", truncation=True)'
AS_THE_RUN = (
    "Given the prompt below, `generate` and `pipeline` need no options to decode as the run did. They write "
    "on past the run's limit on an answer's length. If the model is a decoder-only one without a chat "
    "template, the run's answer is the first line of what they write, or all of an indented block."
)


def write_model_card(run: Run, evidence: Mapping[str, Sequence[str]] | None = None) -> None:
    """Write the card of a completed run that has a model. `evidence` is a comparison's, by heading."""
    if (run.path / MODEL).is_dir():
        sections = [*_origin(run), *_use(run), *_prompt_and_limits(run), *_results(run, evidence or {})]
        write_whole(run.path / MODEL / MODEL_CARD, ("\n\n".join(sections) + "\n").encode(errors="replace"))
        follow_umask(run.path / MODEL / MODEL_CARD)


def _origin(run: Run) -> Iterator[str]:
    config, facts = run.config, run.facts
    yield "# " + as_markdown_text(f"{config['model']['name']}, updated with {'+'.join(facts.parts)}")
    updates = counted(facts.updates.released, "update")
    made = f"evolvesim {facts.versions['evolvesim']} made it in {updates}, for the task {facts.task}"
    if config["stream"]["log"]:
        made += f", from {counted(len(run.queries), 'query', 'queries')} of a log"
    if rank := config["model"]["lora"]["rank"]:
        made += f". It has LoRA adapters of rank {rank} merged in"
    yield as_markdown_text(
        f"{made}. It may repeat any text that it was trained on. All settings are in ../config.yaml."
    )


def _use(run: Run) -> Iterator[str]:
    yield "## Use"
    has_policy = variant_in(run.path / MODEL) or run.config["model"].get("endpoint")
    if run.config["model"].get("endpoint"):
        yield "The weights are behind model.endpoint. This folder holds only what stands in front of them."
    elif (run.path / MODEL / REFIT_CODE).exists():
        yield from (WITH_ITS_CODE, _code(ONE_LINE))
    else:
        yield BEHIND_A_POLICY if has_policy else "transformers' `from_pretrained` loads this folder."
    if run.facts.prompt and not has_policy:
        yield AS_THE_RUN
    if run.scorecard.serves:
        yield (
            "`sim.Model(RUN).answer(...)` and `evolvesim ask RUN` answer as the run did, with its prompt and "
            "limits. RUN is the folder above this one."
        )
    if (run.path / ADAPTER).is_dir():
        yield (
            f"`../{ADAPTER}` has the adapters alone, for peft's `PeftModel` and `AutoPeftModel...` classes. "
            "To answer as the run did, use the tokenizer and the `GenerationConfig` of that folder, and not "
            "those of the base model."
        )


def _prompt_and_limits(run: Run) -> Iterator[str]:
    model = run.config["model"]
    yield "## Prompt and limits"
    if run.facts.prompt:
        yield "The input goes into this prompt, and that through the model's chat template if it has one:"
        yield from (_code(text) for text in run.facts.prompt)
    decoding = "greedily" if model["beams"] == 1 else f"with {model['beams']} beams"
    limits = f"inputs of at most {model['max_input_tokens']:,} tokens"
    if run.facts.prompt:
        limits += f", and answers of at most {model['max_answer_tokens']:,}, decoded {decoding}"
    yield f"It was trained and tested on {limits}."


def _results(run: Run, evidence: Mapping[str, Sequence[str]]) -> Iterator[str]:
    card = run.scorecard
    if evidence:
        yield "## Results of its strategy, on held-out queries"
        yield "These are from the same settings, run on only the earlier part of the log."
        for heading, sentences in evidence.items():
            yield f"**{heading}.** {as_markdown_text(' '.join(sentences))}"
    rows = [
        map(
            as_markdown_text,
            (card.by_key[key].name, card.meanings[key], *(card.reading(key, value) for value in values)),
        )
        for key, *values in run.table.dropna(how="all").itertuples()
    ]
    yield "## Results of this run"
    table = pd.DataFrame(map(list, rows), columns=["Metric", card.heading, "Before", "Mean", "After"])
    yield table.to_markdown(index=False, disable_numparse=True)
    yield from map(as_markdown_text, run.facts.warnings)


def _code(text: str) -> str:
    return indent("\n".join(text.splitlines()), "    ", lambda _: True)
