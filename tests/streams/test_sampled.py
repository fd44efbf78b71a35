from collections import Counter
from itertools import pairwise
from statistics import fmean
from unittest.mock import ANY

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim.config.schema import Config, StreamConfig
from sim.core.samples import Sample
from sim.data.pools import StreamPool
from sim.resolve.load import load_config
from sim.streams.sampled import Sampled
from tests.support.simulators import evaluate, serve, start_simulator


def items(kind, count, source=""):
    answers = () if kind == "unanswerable" else ("yes",)
    return [Sample(f"{kind} {n}", source, answers, kind=kind, source=source) for n in range(count)]


def pool_of(count, domains="xyz"):
    ood = {domain: items("ood", count, domain) for domain in domains}
    return StreamPool(items("upstream", count), items("unanswerable", count), ood)


def draw_stream(pool, stream, seed):
    config = Config(model={"name": "demo"}, stream=stream, seed=seed)
    return Sampled(Sampled.Options(), config, pool, judge=None)


shares = st.floats(0, 1)
configs = st.builds(
    StreamConfig, episodes=st.integers(1, 8), size=st.integers(1, 30), alpha=shares, gamma=shares, beta=shares
)


@given(configs, st.integers(1, 60), st.integers())
def test_each_episode_has_the_stated_mix(config, count, seed):
    episodes = draw_stream(pool_of(count), config, seed).episodes
    assert [len(episode) for episode in episodes] == [config.size] * config.episodes
    for t, episode in enumerate(episodes, 1):
        kinds = Counter(item.kind for item in episode)
        assert kinds["upstream"] == round(config.size * config.alpha ** (t - 1))
        assert abs(kinds["unanswerable"] - config.gamma * (config.size - kinds["upstream"])) <= 0.5


@given(configs, st.integers(1, 60), st.integers())
def test_nothing_repeats_while_its_pool_lasts_and_repeats_are_counted(config, count, seed):
    stream = draw_stream(pool_of(count), config, seed)
    served = [item for episode in stream.episodes for item in episode]
    assert stream.repeats == len(served) - len(set(served))
    for kind, size in (("upstream", count), ("unanswerable", count), ("ood", 3 * count)):
        of_kind = [item for item in served if item.kind == kind]
        assert len(set(of_kind)) == min(size, len(of_kind))


def test_the_seed_fixes_the_stream():
    first, again, other = (draw_stream(pool_of(99), StreamConfig(), seed).episodes for seed in (1, 1, 2))
    assert first == again != other


def test_ood_domains_come_in_bursts():
    config = StreamConfig(episodes=800, size=10, alpha=0, gamma=0, beta=0.7)
    episodes = draw_stream(pool_of(8000), config, 0).episodes[1:]
    majors = [Counter(item.source for item in episode).most_common(1)[0] for episode in episodes]
    assert {count for _, count in majors} == {8}
    assert fmean(first == second for first, second in pairwise(majors)) == pytest.approx(0.7, abs=0.05)


def test_a_kind_without_data_leaves_its_share_to_the_others():
    config = StreamConfig(episodes=2, size=4, alpha=0)
    assert {item.kind for item in draw_stream(pool_of(9, ""), config, 0).episodes[1]} == {"unanswerable"}


def test_metrics_against_a_count_by_hand():
    held_out = {
        "ukr": items("upstream", 4),
        "ekg": items("unanswerable", 2),
        "far": items("answerable", 5),
        "okg": [],
    }
    config = load_config("demo", {"stream": {"episodes": 2, "size": 4, "alpha": 0}})
    simulator = start_simulator(config, pool_of(9), held_out)

    # Episode 1: four upstream queries, all right. Episode 2: two unanswerable ones wrong, two OOD ones right.
    for _ in range(2):
        serve(simulator, lambda query: "yes")
    declined = ("unanswerable", "upstream 0", "answerable 1", "answerable 2", "ood")

    def reply(query):
        return "Unanswerable." if query.question.startswith(declined) else "yes"

    wanted = {"efr": 100, "ukr": 75, "ekr": 100, "ekg": 100, "okr": 0, "okg": None, "csr": 75, "far": 40}
    assert evaluate(simulator, reply, size=99, update=2) == wanted | dict.fromkeys(
        ("nfr", "forgetting", "bwt"), ANY
    )
