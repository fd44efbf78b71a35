"""The dialogue task's pools. No dialogue and no page is in two of them."""

from itertools import islice

from sim.config.schema import Config
from sim.core.errors import InputError
from sim.data.pools import Pools, StreamPool
from sim.data.split import Shares, split_corpus
from sim.tasks.dialogue.encoding import Encoder, Vocabulary
from sim.tasks.dialogue.options import DialogueOptions
from sim.tasks.dialogue.sources import DialogueCorpus, Passage

SHARES = {
    "upstream_test": Shares({"test": 0.5, "validation": 0.25, "calibration": 0.25}),
    "upstream": Shares(
        {"memory": 1.0}, alone={"memory": 0.55, "test": 0.2, "validation": 0.2, "calibration": 0.05}
    ),
    "evolving_test": Shares({"test": 1.0}),
    "evolving": Shares(
        {"stream": 0.95, "validation": 0.05}, alone={"stream": 0.7, "test": 0.15, "validation": 0.15}
    ),
}


def build_dialogue_pools(
    corpus: DialogueCorpus, vocabulary: Vocabulary, config: Config, settings: DialogueOptions
) -> Pools:
    """Split the pages and the turns into pools. The test sets are `dialogue` and `web`."""
    seed = config.data.split_seed
    size = config.data.pool_size
    pool = config.eval.pool
    as_one_source = {role: {role: passages} for role, passages in corpus.items() if passages}
    split = split_corpus(as_one_source, lambda passage: passage.group, seed, shares=SHARES)

    def passages(name: str, role: str) -> list[Passage]:
        return [*split[name][f"{role}_test"][f"{role}_test"], *split[name][role][role]]

    encoder = Encoder(vocabulary, settings.history, seed)
    web, memory, calibration = (
        list(encoder.pages(passages(name, "upstream")[:size])) for name in (pool, "memory", "calibration")
    )
    dialogue = list(islice(encoder.turns(passages(pool, "evolving"), settings.test_distractors), size))
    stream = list(islice(encoder.turns(passages("stream", "evolving"), settings.distractors), size))
    for name, samples in ((pool, web), ("replay memory", memory)):
        if not samples:
            raise InputError(f"The {name} pool has no web text: data.upstream has too few distinct texts.")
    for name, samples in (("training", stream), (pool, dialogue)):
        if not samples:
            raise InputError(
                f"The {name} pool has no turn: there are too few distinct dialogues, or none that fits "
                "model.max_input_tokens and model.max_answer_tokens."
            )
    counts = {source: dict(counts) for source, counts in encoder.counts.items()}
    return Pools({"dialogue": dialogue, "web": web}, StreamPool((), stream, {}), memory, calibration, counts)
