"""Each method is what it says."""

from statistics import fmean

import pytest
import torch

from cluster.errors import TrainingError
from strategies import Batch, Episode, Step, Strategy
from tests.support import reference, scenarios
from tests.support.ranks import train, trainer_of, weights_of
from tests.support.scenarios import ADAMW, SCENARIOS, Scenario
from tests.support.tiny import examples, task_of

pytestmark = pytest.mark.usefixtures("one_rank")


def flat(learner, vector):
    return torch.cat([whole.flatten() for _, whole in learner.layout.gather(vector._shard)])


def joined(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def step_of(learner, errors, replay):
    return Step(Batch(errors, 0, 0, 1), replay, learner.gradient(errors), learner.gradient(replay))


def find_step(learner, task, conflicting):
    rows = examples(task, "upstream", 40)
    steps = (step_of(learner, rows[i : i + 2], rows[i + 2 : i + 3]) for i in range(37))
    return next(step for step in steps if (step.error_gradient.dot(step.replay_gradient) < 0) == conflicting)


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_ip_reg_has_the_gradient_of_float64_autograd(models, name):
    task = task_of(models / name)
    trainer = trainer_of(SCENARIOS["er+ip_reg"], task)
    part, step = trainer.parts["ip_reg"], find_step(trainer.learner, task, conflicting=True)
    model = reference.load(task)
    a, b = (
        reference.gradients(model, reference.loss(model, rows, ADAMW), create_graph=True)
        for rows in (step.batch.rows, step.replay)
    )
    assert reference.dot(a, b) < 0
    wanted = joined(
        reference.gradients(model, part.options.lam * torch.relu(-ADAMW.lr * reference.dot(a, b)))
    )
    assert (flat(trainer.learner, part.penalty(step)) - wanted).norm() < 1e-4 * wanted.norm()


def test_ip_reg_adds_nothing_without_conflict(task):
    trainer = trainer_of(SCENARIOS["er+ip_reg"], task)
    assert trainer.parts["ip_reg"].penalty(find_step(trainer.learner, task, conflicting=False)) is None


@pytest.mark.parametrize("replay", ["er", "mir"])
def test_ip_reg_at_zero_is_its_replay_part_even_with_dropout(models, replay):
    task = task_of(models / "t5", dropout=0.1)
    combined = train(Scenario(f"{replay}+ip_reg", changes={"ip_reg": {"lam": 0}}), task)
    assert same(weights_of(combined), weights_of(train(Scenario(replay), task)))


@pytest.mark.parametrize("granularity", ["tensor", "element"])
@pytest.mark.parametrize("moves", ["agreeing", "conflicting"])
def test_ip_optim_leaves_the_other_parameters_and_their_momentum_bit_for_bit(task, granularity, moves):
    trainer = train(
        Scenario("er+ip_optim", changes={"ip_optim": {"granularity": granularity, "moves": moves}}), task
    )
    learner = trainer.learner
    step = find_step(learner, task, conflicting=True)
    products = [
        a * b if granularity == "element" else (a * b).sum().expand(a.shape)
        for (_, a), (_, b) in zip(
            *(learner.layout.gather(g._shard) for g in (step.error_gradient, step.replay_gradient)),
            strict=True,
        )
    ]
    still = joined(products) * (1 if moves == "agreeing" else -1) <= 0
    held = [learner.engine.weights, *learner.optimizer.moments.values()]
    before = [tensor.clone() for tensor in held]
    gradient = trainer.parts["ip_optim"].rule(step, step.error_gradient + step.replay_gradient)
    learner.step(gradient, step.frozen)
    assert 0 < still.sum() < len(still)
    for old, new in zip(before, held, strict=True):
        changed = (old.view(torch.int32) != new.view(torch.int32))[: len(still)]
        assert not changed[still].any()
        assert changed[~still].float().mean() > 0.9


def test_mir_picks_what_brute_force_picks(models, task):
    options = {"buffer_size": 16, "candidates": 8, "replay_size": 3}
    trainer = trainer_of(Scenario("mir", changes={"mir": options}), task)
    trainer.start()
    errors = scenarios.episodes(task)[2].errors
    wanted = reference.most_interfered(reference.load(task), scenarios.upstream(task), errors, ADAMW, 3)
    assert set(trainer.parts["mir"].most_interfered(errors)) == set(wanted)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_mirs_virtual_update_leaves_no_trace(task, stage):
    trainer = train(SCENARIOS["mir"], task, stage)
    learner, rows = trainer.learner, scenarios.upstream(task)

    def state():
        shards = [learner.engine.weights, *learner.optimizer.moments.values()]
        return [shard.tolist() for shard in shards], learner.optimizer.steps, learner.losses(rows)

    before = state()
    trainer.parts["mir"].most_interfered(rows)
    assert state() == before


def test_fisher_squares_each_example_and_has_no_dropout(models):
    task = task_of(models / "t5", dropout=0.5)
    learner, rows = trainer_of(SCENARIOS["ewc"], task).learner, scenarios.upstream(task)
    wanted = joined(reference.fisher(reference.load(task), rows, ADAMW))
    assert (flat(learner, learner.fisher(rows)) - wanted).norm() < 1e-4 * wanted.norm()


def test_fisher_is_taken_in_evaluation_mode_although_the_config_names_no_dropout(task):
    learner, modes = trainer_of(SCENARIOS["ewc"], task).learner, []
    learner.model.encoder.register_forward_pre_hook(lambda model, _: modes.append(model.training))
    learner.fisher(scenarios.upstream(task)[:2])
    assert modes and not any(modes)


def test_an_update_records_conflict_cosine_and_norms(models, task):
    scenario = SCENARIOS["er+ip_reg"]
    plain = reference.Reference(scenario, task, scenarios.upstream(task))
    trainer, conflicts = trainer_of(scenario, task), 0
    trainer.start()
    for episode in filter(lambda episode: episode.errors, scenarios.episodes(task)):
        diagnostics = trainer.update(episode)
        plain.run([episode])
        recorded, last = diagnostics.means(), slice(-diagnostics.steps, None)
        assert recorded["conflict"] == fmean(inner < 0 for inner in plain.inner_products[last])
        assert recorded["cosine"] == pytest.approx(fmean(plain.cosines[last]), abs=1e-4)
        assert recorded["loss_norm"] == pytest.approx(fmean(plain.loss_norms[last]), rel=1e-4)
        assert (recorded["penalty_norm.ip_reg"] > 0) == (recorded["conflict"] > 0)
        conflicts += recorded["conflict"]
    assert conflicts


def test_the_seed_fixes_training_with_dropout(models):
    task = task_of(models / "t5", dropout=0.1)
    first, again, other = (weights_of(train(SCENARIOS["er"], task, seed=seed)) for seed in (1, 1, 2))
    assert same(first, again)
    assert not same(first, other)


def test_the_spelling_of_a_combination_does_not_matter(task):
    spellings = ("er+l2+ip_optim", "ip_optim + l2 + er")
    assert same(*(weights_of(train(Scenario(spelling), task)) for spelling in spellings))


def test_replay_work_does_not_grow_with_the_buffer(task):
    class Counter(Strategy):
        replayed = 0

        def penalty(self, step):
            self.replayed += len(step.replay)

    trainers = [
        train(Scenario("er", changes={"er": {"buffer_size": size}}), task, extra_parts={"counter": Counter})
        for size in (6, 600)
    ]
    assert [trainer.parts["counter"].replayed for trainer in trainers] == [9, 9]


def test_replay_every_second_episode(task):
    trainer = trainer_of(Scenario("er", changes={"er": {"every": 2}}), task)
    trainer.start()
    errors = scenarios.episodes(task)[0].errors
    replayed = ["cosine" in trainer.update(Episode(number, errors, [])).means() for number in (1, 2, 3, 4)]
    assert replayed == [False, True, False, True]


def test_before_update_runs_even_if_there_is_nothing_to_train_on(task):
    class Listener(Strategy):
        numbers = ()

        def before_update(self, episode):
            self.numbers += (episode.number,)

    trainer = train(SCENARIOS["finetune"], task, extra_parts={"listener": Listener})
    assert not scenarios.episodes(task)[1].errors
    assert trainer.parts["listener"].numbers == (1, 2, 3, 4)


def test_a_strategy_that_trains_no_weights_has_no_engine(task):
    learner = train(SCENARIOS["frozen"], task).learner
    assert (hasattr(learner, "engine"), learner.zero_stage, learner.writes) == (False, None, 0)
    with pytest.raises(TrainingError, match="trains_weights = True"):
        learner.gradient(scenarios.upstream(task))
