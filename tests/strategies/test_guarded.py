"""`guarded`: its heads and thresholds against brute force, and its features on tiny models."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch

from sim.core.errors import InputError
from sim.models import probing
from sim.resolve.load import load_config
from sim.tasks.qa import drafting
from strategies import Draft, Episode, Example, Query
from strategies.guarded import Guarded
from tests.support.tiny import examples, task_of


class World:
    """Questions with noisy features: the first hints at a missing answer, the second at f_0's failing."""

    has_labels = False

    def __init__(self, seed=0, skill=0.5):
        self.skill = skill
        self.rng, self.features, self.first, self.new = Random(seed), {}, {}, {}

    def rows(self, count, unanswerable=0.0):
        rows = []
        for _ in range(count):
            row = Example((len(self.features),), (1,), () if self.rng.random() < unanswerable else ("yes",))
            self.first[row] = bool(row.answers) and self.rng.random() < 0.6
            self.new[row] = self.rng.random() < self.skill
            hints = [not row.answers, not self.first[row], *[0] * 30]
            self.features[row] = torch.tensor([self.rng.gauss(hint, 1) for hint in hints])
            rows.append(row)
        return rows

    def drafts(self, rows, probe):
        return [Draft(self.features[row], self.first[row]) for row in rows]

    def correct(self, rows):
        return [self.new[row] for row in rows]

    def scores(self, policy, rows):
        return [part.tolist() for part in policy.scores(torch.stack([self.features[row] for row in rows]))]

    def lost(self, policy, rows):
        served = [
            abstain <= policy.abstain_above and (self.new if route > policy.route_above else self.first)[row]
            for row, abstain, route in zip(rows, *self.scores(policy, rows), strict=True)
        ]
        return sum(self.first[row] and not right for row, right in zip(rows, served, strict=True))

    def learned(self, feedback, **options):
        guarded = Guarded(Guarded.Options(**{"margin": 0} | options), self, [], self.rows(200))
        guarded.start()
        errors = [row for row in feedback if not self.first[row]]
        episode = Episode(1, errors, [row for row in feedback if self.first[row]])
        self.selected = guarded.select(episode, errors)
        guarded.after_update(episode)
        return guarded


@pytest.mark.parametrize("exact", [True, False])
def test_the_heads_are_kernel_ridge_regression(exact):
    world = World()
    feedback, unseen = world.rows(40, 0.5), world.rows(10, 0.5)
    guarded = world.learned(feedback, exact=exact)
    every = np.array([world.features[row].numpy() for row in guarded.calibration])

    def point(row):
        standard = (world.features[row].numpy() - every.mean(0)) / (every.std(0) + 1e-3)
        return standard / np.linalg.norm(standard)

    def likeness(rows, others):
        return np.array([[np.exp(-np.sum((point(a) - point(b)) ** 2) / 2) for b in others] for a in rows])

    gains = [[not row.answers, bool(row.answers) * (world.new[row] - world.first[row])] for row in feedback]
    weights = np.linalg.inv(likeness(feedback, feedback) + 0.3 * np.eye(len(feedback))) @ np.array(gains)
    found = np.transpose(world.scores(guarded.policy(), unseen))
    np.testing.assert_allclose(found, likeness(unseen, feedback) @ weights, atol=1e-4)
    targets = [[not row.answers, bool(row.answers) and not world.first[row]] for row in feedback]
    miss = np.abs(np.transpose(world.scores(guarded.policy(), feedback)) - targets).max()
    assert miss < 0.01 if exact else miss > 0.1


@pytest.mark.parametrize(("skill", "routed"), [(0.0, False), (1.0, True)])
def test_unseen_queries_go_to_the_new_weights_only_if_those_have_proved_better(skill, routed):
    world = World(skill=skill)
    policy = world.learned(world.rows(200)).policy()
    share = np.mean(np.array(world.scores(policy, world.rows(100))[1]) > policy.route_above)
    assert share > 0.7 if routed else share < 0.05


@pytest.mark.parametrize("budget", [0, 1, 3, 10])
@pytest.mark.parametrize("seed", range(3))
def test_without_a_margin_the_budget_is_spent_on_the_calibration_questions(budget, seed):
    world = World(seed)
    guarded = world.learned(world.rows(150, 0.4), budget=budget, margin=None)
    policy, checks = guarded.policy(), guarded.calibration
    by_routing = world.lost(replace(policy, abstain_above=np.inf), checks)
    assert by_routing <= budget  # Half of it, in 200 questions.
    assert world.lost(policy, checks) == 2 * budget


def test_new_questions_lose_the_budget_on_average():
    losses = []
    for world in map(World, range(60)):
        policy = world.learned(world.rows(60, 0.4), budget=3).policy()
        losses.append(world.lost(policy, world.rows(500)) / 5)
    assert np.mean(losses) == pytest.approx(3, abs=0.35)


def test_by_default_few_runs_lose_more_than_the_budget():
    losses = []
    for world in map(World, range(40)):
        policy = world.learned(world.rows(60, 0.4), budget=5, margin=Guarded.Options().margin).policy()
        losses.append(world.lost(policy, world.rows(500)) / 5)
    assert np.mean(np.array(losses) > 5) <= 0.1 and np.mean(losses) > 2.5


def test_a_state_of_format_2_goes_on():
    world = World()
    guarded = world.learned(world.rows(60, 0.4))
    saved = {
        key: guarded.state()[key] for key in ("check_features", "first_right", "kernel", "heard", "fitted")
    }
    resumed = Guarded(guarded.options, world, [], guarded.calibration)
    # It had drafted fewer questions, since it left out those with new labels or none.
    resumed.load_state(saved | {key: saved[key][:150] for key in ("check_features", "first_right")})
    resumed.after_update(Episode(2, [], []))
    assert resumed.policy().abstain_above == guarded.policy().abstain_above


def test_a_corrected_label_replaces_the_old_one():
    world = World()
    feedback = world.rows(20, 0.5)
    guarded, wrong = world.learned(feedback), next(row for row in feedback if not row.answers)
    fixed = replace(wrong, answers=("yes",))
    world.features[fixed], world.first[fixed], world.new[fixed] = world.features[wrong], False, True
    episode = Episode(2, [fixed], [])
    assert guarded.select(episode, [fixed]) == [fixed]
    guarded.after_update(episode)
    assert np.ravel(world.scores(guarded.policy(), [fixed])) == pytest.approx([0, 1], abs=0.01)
    assert len(guarded.heard) == 20


def test_a_head_that_has_seen_no_unanswerable_question_never_abstains():
    world = World()
    policy = world.learned(world.rows(30)).policy()
    assert max(world.scores(policy, world.rows(50, 0.5))[0]) < policy.abstain_above


def test_the_weights_see_only_answerable_questions_and_the_heads_only_the_latest():
    world = World()
    feedback = world.rows(60, 0.5)
    guarded = world.learned(feedback, buffer_size=25)
    assert world.selected == [row for row in feedback if row.answers and not world.first[row]]
    assert len(guarded.policy().centres) == 25


def test_the_question_is_pooled_apart_from_its_context():
    states = torch.eye(7)
    pooled = drafting._pooled(states, [9, 3, 4, 5, 8, 4, 1], [9, 8, 4, 1]).view(3, 7)
    assert (3 * pooled[:2]).tolist() == [[0, 1, 1, 1, 0, 0, 0], [0, 1, 0, 1, 0, 0, 0]]
    assert (pooled[2] > 0).tolist() == [1, 0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(("answer", "sentence"), [("Oslo", "It is in oslo!"), ("Rome", "Ada keeps the cat.")])
def test_the_probe_reads_the_sentence_of_the_answer(answer, sentence):
    query = Query("where is the cat Ada keeps", "Bo sleeps. Ada keeps the cat. It is in oslo!")
    assert probing.evidence(query, answer) == sentence


def test_a_long_probe_keeps_its_ends():
    assert probing.without_middle(range(10), 5) == (0, 1, 2, 8, 9)


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2", "chat"])
def test_drafts_depend_on_neither_the_batch_nor_the_label(models, name):
    task = task_of(models / name)
    first, rows, probe = (
        task.pretrained.load_to_serve("cpu"),
        examples(task, "evolving", 5),
        "{context} ? {question}",
    )
    together = task.drafts(first, rows, probe, 4096)
    for row, draft in zip(rows, together, strict=True):
        (answer,) = task.predict(first, [row.inputs])
        (alone,) = task.drafts(first, [task.example(Query(row.question, row.context), [answer])], probe, 1)
        torch.testing.assert_close(draft.features, alone.features, atol=1e-4, rtol=0)
        assert alone.correct
    assert not torch.allclose(together[0].features, together[1].features, atol=0.01)


@pytest.mark.parametrize(
    ("config", "setting", "message"),
    [
        ("dialogue", "strategy=guarded", "changes served answers, and task=dialogue serves no queries"),
        ("demo", "params.guarded.probe=is it true?", "must hold {question} and {context}"),
    ],
)
def test_what_cannot_work_is_refused(config, setting, message):
    with pytest.raises(InputError, match=message):
        load_config(config, [setting])


def test_feedback_on_two_questions_with_equal_ids_is_kept_for_both():
    world = World()
    rows = [Example((0,), (1,), ("yes",), question=text) for text in ("甲", "乙")]
    for row in rows:
        world.first[row], world.new[row], world.features[row] = False, True, torch.ones(32)
    world.learned(rows)
    assert world.selected == rows
