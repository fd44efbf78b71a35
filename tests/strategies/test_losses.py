"""What a strategy can build a loss from, and how many passes its losses take."""

from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from cluster.errors import TrainingError
from examples.my_chosen_rows import ChosenRows
from examples.my_loss import Unlikelihood
from strategies import Episode, Feedback, Loss, Query, Strategy
from strategies.combination import resolve
from strategies.loading import PluginError
from tests.support import reference, scenarios
from tests.support.parity import distance
from tests.support.ranks import train, trainer_of, weights_of
from tests.support.scenarios import ADAMW, SGD, Scenario
from tests.support.tickets import KNOWN, classify_task, write_model
from tests.support.tiny import examples, task_of

pytestmark = pytest.mark.usefixtures("one_rank")
FINETUNE = Scenario("finetune")


class ReadsGradients(Strategy):
    def penalty(self, step):
        assert step.error_gradient.norm() > 0


def backward_passes(strategy, task, **settings):
    """Those of an update of six steps, with room for each step's rows in one pass."""
    trainer = trainer_of(Scenario(strategy, ADAMW.model_copy(update={"epochs": 3})), task, **settings)
    trainer.start()
    trainer.learner.pass_tokens = 4096
    deepspeed = trainer.learner.engine._engine
    with patch.object(deepspeed, "backward", wraps=deepspeed.backward) as backward:
        assert trainer.update(scenarios.episodes(task)[2]).steps == 6
    return backward.call_count


@pytest.mark.parametrize(
    ("strategy", "apart"), [("dpo", 1), ("er+l2+ewc", 2), ("er+dpo+lwf", 3), ("derpp", 2)]
)
def test_losses_share_a_backward_pass_in_all_steps_but_the_measured_one(task, strategy, apart):
    assert backward_passes(strategy, task) == 5 + apart


def test_a_part_that_reads_the_gradients_gets_them_apart(task):
    assert backward_passes("er", task, extra_parts={"reader": ReadsGradients}) == 2 * 6


def test_a_part_that_reads_gradients_after_it_said_otherwise_is_told(task):
    class Mistaken(ReadsGradients):
        reads_gradients = False

    with pytest.raises(TrainingError, match="reads_gradients"):
        train(Scenario("er"), task, extra_parts={"mistaken": Mistaken})


@pytest.mark.parametrize("dropout", [0.0, 0.2])
def test_sharing_a_backward_pass_changes_only_the_rounding(models, dropout):
    task, scenario = task_of(models / "t5", dropout=dropout), Scenario("derpp+lwf", SGD)
    shared = weights_of(train(scenario, task))
    apart = weights_of(train(scenario, task, extra_parts={"reader": ReadsGradients}))
    assert distance(shared, apart) < 1e-4 * distance(shared, weights_of(trainer_of(scenario, task)))


def test_a_group_stays_in_one_pass_although_it_exceeds_the_budget(task):
    learner, rows = trainer_of(FINETUNE, task).learner, scenarios.upstream(task)
    learner.pass_tokens = 1
    loss = Loss([rows[:3], rows[3:5]], lambda group, outputs: outputs[-1].logprob(group[-1]))
    with patch.object(learner, "_outputs", wraps=learner._outputs) as outputs:
        learner.gradient_of(loss)
    assert sorted(len(call.args[0]) for call in outputs.call_args_list) == [2, 3]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda rows: Loss.of_rows(rows, lambda row, output: output.logprob(row)), "list of strategies.Loss"),
        (lambda rows: [Loss.of_rows(rows, lambda row, output: 1.0)], "holds one number"),
        (lambda rows: [Loss.of_rows(rows, lambda row, output: output.logits)], "holds one number"),
    ],
)
def test_a_malformed_loss_is_named(task, result, message):
    class Malformed(Strategy):
        def added_losses(self, batch):
            return result(batch.rows)

    with pytest.raises(TrainingError, match=message):
        train(FINETUNE, task, extra_parts={"malformed": Malformed})


@pytest.mark.parametrize("model", ["t5", "chat"])
def test_a_loss_on_features_alone_has_the_gradient_of_plain_torch_at_stage_3(models, model):
    task = task_of(models / model)
    rows, plain = examples(task, "upstream", 1), task.pretrained.load_model()
    task.outputs(plain, rows, 0.0)[0].features.square().sum().backward()
    learner = trainer_of(Scenario("finetune"), task, 3).learner
    gradient = learner.gradient(rows, lambda _, output: output.features.square().sum())
    for name, parameter in plain.named_parameters():
        expected = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        torch.testing.assert_close(gradient.tensor(name), expected, atol=1e-4, rtol=1e-3)


def test_second_derivatives_of_a_replaced_loss_are_refused():
    with pytest.raises(PluginError, match=r"Use 'er\+dpo' or 'er\+ip_reg'"):
        resolve("er+dpo+ip_reg", 2)


@pytest.mark.parametrize("stage", [2, 3])
def test_logprobs_under_each_version_are_those_of_plain_torch(task, stage):
    rows, episodes = scenarios.upstream(task), scenarios.episodes(task)

    class Asks(Strategy):
        asks_previous_model = True

        def after_update(self, episode):
            self.found = {name: self.learner.logprobs(rows, name) for name in ("base", "previous", "current")}

    scenario = Scenario("finetune", SGD.model_copy(update={"label_smoothing": 0.2}))
    plain, wanted = reference.Reference(scenario, task, rows), {}
    for name, more in {"base": [], "previous": episodes[:-1], "current": episodes[-1:]}.items():
        plain.run(more)
        logprobs = [reference.logprob(plain.model, row).item() for row in rows]
        wanted[name] = pytest.approx(logprobs, abs=1e-4)
    found = train(scenario, task, stage, extra_parts={"asks": Asks}).parts["asks"].found
    assert found == wanted and found["base"] != wanted["previous"] and found["previous"] != wanted["current"]


def test_the_previous_version_is_not_mistaken_for_the_current_one(task):
    class AsksLate(Strategy):
        def after_steps(self):
            self.learner.logprobs(self.upstream, "previous")

    with pytest.raises(TrainingError, match="asks_previous_model"):
        train(FINETUNE, task, extra_parts={"late": AsksLate})


def test_samples_follow_the_models_probabilities_at_that_temperature(tmp_path):
    task = classify_task(write_model(tmp_path, labels=KNOWN))
    with patch.object(scenarios, "upstream", return_value=[]), patch("tests.support.ranks.examples"):
        trainer = trainer_of(FINETUNE, task)
    trainer.start()
    learner, query = trainer.learner, Query("invoice ba be")
    logprobs = torch.tensor(learner.logprobs([learner.encode(query, label) for label in KNOWN]))
    assert logprobs.exp().sum() == pytest.approx(1, abs=1e-5)
    counts = Counter(learner.sample([query], 1500, temperature=0.5)[0])
    assert [counts[label] / 1500 for label in KNOWN] == pytest.approx((2 * logprobs).softmax(0), abs=0.04)
    assert learner.sample([query], 2, temperature=0) == [[KNOWN[logprobs.argmax()]] * 2]


def test_samples_follow_from_the_seed_and_differ_between_calls(task):
    queries = [row.query for row in scenarios.upstream(task)]

    def two_calls(seed):
        trainer = trainer_of(FINETUNE, task, seed=seed)
        trainer.start()
        return [trainer.learner.sample(queries, 2, temperature=2.0) for _ in range(2)]

    first, second = two_calls(1)
    assert two_calls(1) == [first, second] and first != second and first != two_calls(2)[0]
    assert [len(replies) for replies in first] == [2] * len(queries)


def test_dpo_pairs_the_latest_rejected_reply_and_never_the_right_one(task):
    first, second = examples(task, "upstream", 4)[::3]
    said = [(first, "cats"), (first, "tea"), (second, second.answers[0])]
    feedback = [Feedback(0, row.answers, query=row.query, rejected=reply) for row, reply in said]
    dpo = trainer_of(Scenario("dpo"), task).parts["dpo"]
    assert dpo.select(Episode(1, [first, second], [], feedback=feedback), [first, second]) == [first, second]
    assert dpo.rejected == {first: task.example(first.query, ["tea"])}


def test_dpo_has_no_dropout(models):
    episode = scenarios.episodes(task_of(models / "t5"))[3]

    def trained(dropout):
        trainer = trainer_of(Scenario("dpo", SGD), task_of(models / "t5", dropout=dropout))
        trainer.update(episode)
        return weights_of(trainer)

    torch.testing.assert_close(trained(0.5), trained(0.0))


@pytest.mark.parametrize("stage", [2, 3])
def test_the_example_moves_the_rows_with_the_largest_gradient_and_nothing_else(task, stage):
    episode, model = scenarios.episodes(task)[0], reference.load(task)
    gradients = reference.gradients(model, reference.loss(model, episode.errors, ADAMW))
    trainer = trainer_of(FINETUNE, task, stage, extra_parts={"chosen_rows": ChosenRows})
    before = weights_of(trainer)
    trainer.update(replace(episode, feedback=()))
    for (name, after), gradient in zip(weights_of(trainer).items(), gradients, strict=True):
        moved = (after != before[name]).reshape(len(after), -1).any(1).nonzero().flatten().tolist()
        wanted = gradient.norm(dim=1).topk(8).indices.tolist() if name.endswith(".wo.weight") else []
        assert moved == sorted(wanted), name


def test_a_tensor_with_a_wrong_name_or_shape_is_refused(task):
    learner = trainer_of(FINETUNE, task).learner
    name, shape = next(iter(learner.shapes.items()))
    assert learner.vector({name: torch.ones(shape)}).sum() == torch.ones(shape).numel()
    with pytest.raises(TrainingError, match=f"The nearest is '{name}'"):
        learner.weights().tensor(f"{name}s")
    with pytest.raises(TrainingError, match="has the shape"):
        learner.vector({name: torch.ones(1, *shape)})


def test_the_example_of_a_loss_learns_from_a_thumbs_down_alone(task):
    row = examples(task, "upstream_test", 1)[0]
    trainer = trainer_of(Scenario("finetune", SGD), task, extra_parts={"unlikelihood": Unlikelihood})
    (before,) = trainer.learner.logprobs([row])
    thumbs_down = Feedback(0, correct=False, query=row.query, rejected=row.answers[0])
    trainer.update(Episode(1, [], [], feedback=[thumbs_down]))
    assert trainer.learner.logprobs([row])[0] < before
