"""The dialogue task's pools. No dialogue and no page is in two of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice

from sim.config.schema import Config
from sim.core.errors import InputError
from sim.core.hashing import digest
from sim.data.pools import Pools, StreamPool
from sim.data.split import deal
from sim.tasks.dialogue.encoding import Encoder, Vocabulary
from sim.tasks.dialogue.options import DialogueOptions
from sim.tasks.dialogue.sources import DialogueCorpus, Passage

# The shares of a role alone; and of the role and its `_test` list, if that is given.
PAGE_SHARES = (
    {"memory": 0.55, "test": 0.2, "validation": 0.2, "calibration": 0.05},
    {"memory": 1.0},
    {"test": 0.5, "validation": 0.25, "calibration": 0.25},
)
TURN_SHARES = (
    {"stream": 0.7, "test": 0.15, "validation": 0.15},
    {"stream": 0.95, "validation": 0.05},
    {"test": 1.0},
)


def build_dialogue_pools(
    corpus: DialogueCorpus, vocabulary: Vocabulary, config: Config, settings: DialogueOptions
) -> Pools:
    """Deal the pages and the turns to the pools. The test sets are `dialogue` and `web`."""
    seed, size, pool = config.data.split_seed, config.data.pool_size, config.eval.pool
    pages, turns = (
        _split(corpus, "upstream", PAGE_SHARES, seed),
        _split(corpus, "evolving", TURN_SHARES, seed),
    )
    encoder = Encoder(vocabulary, settings.history, seed)
    web, memory, calibration = (
        list(encoder.pages(pages[name][:size])) for name in (pool, "memory", "calibration")
    )
    dialogue = list(islice(encoder.turns(turns[pool], settings.test_distractors), size))
    stream = list(islice(encoder.turns(turns["stream"], settings.distractors), size))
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


def _split(
    corpus: DialogueCorpus, role: str, shares: Sequence[Mapping[str, float]], seed: int
) -> dict[str, list[Passage]]:
    """Return a role's passages by pool, in a seeded random order. What both its lists hold is held out."""
    alone, beside_test, of_test = shares
    held_out, claimed = corpus[f"{role}_test"], set[str]()
    split: dict[str, list[Passage]] = defaultdict(list)
    for passages, own_shares in ((held_out, of_test), (corpus[role], beside_test if held_out else alone)):
        groups = {passage.group for passage in passages} - claimed
        pools = deal(sorted(groups, key=lambda group: digest(seed, group)), own_shares)
        for passage in sorted(passages, key=lambda passage: digest(seed, passage.group, passage.text)):
            if passage.group in groups:
                split[pools[passage.group]].append(passage)
        claimed |= groups
    return split
