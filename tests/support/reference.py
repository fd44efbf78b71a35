"""Every strategy again, in one process: float64, one example at a time, penalties written into the loss.

It shares the replay memory and the seeds of the draws with the product, and none of the mathematics.
"""

import copy
from dataclasses import replace
from math import ceil
from random import Random

import torch
from torch.nn.functional import cross_entropy, kl_div

from strategies import ReplayMemory, Reservoir
from strategies.registry import BUILT_IN
from tests.support.scenarios import SEED
from tests.support.tiny import CHOICE_WEIGHT


def load(task):
    model = task.pretrained.load_model().double().eval()
    for part in filter(lambda part: hasattr(part, "config"), model.modules()):
        part.config._attn_implementation = "eager"  # Which is transformers' own code throughout.
    return model


def trainable(model):
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def parameters(model):
    return list(trainable(model).values())


def has_two_heads(model):
    return hasattr(model, "multiple_choice_head")


def logits(model, row):
    if model.config.is_encoder_decoder:
        return model(input_ids=torch.tensor([row.inputs]), labels=torch.tensor([row.targets])).logits[0]
    every = model(input_ids=torch.tensor([row.inputs + row.targets])).logits[0, len(row.inputs) - 1 : -1]
    return every[:, :-2] if has_two_heads(model) else every


def choice_scores(model, row):
    """Each candidate in a sequence of its own, as transformers' two-headed GPT-2 is meant to be used."""
    sequences = (torch.tensor([row.inputs + candidate]) for candidate in (row.targets, *row.distractors))
    return torch.cat([model(input_ids=ids).mc_logits for ids in sequences])


def loss(model, rows, update):
    every = torch.cat([logits(model, row) for row in rows])
    targets = torch.tensor([token for row in rows for token in row.targets])
    total = cross_entropy(every, targets, reduction=update.reduction, label_smoothing=update.label_smoothing)
    choices = [cross_entropy(choice_scores(model, row), torch.tensor(0)) for row in rows if row.distractors]
    return total + CHOICE_WEIGHT * sum(choices) / len(choices) if choices else total


def logprob(model, row):
    return logits(model, row).log_softmax(1)[range(len(row.targets)), row.targets].sum()


def gradients(model, value, **settings):
    return torch.autograd.grad(value, parameters(model), materialize_grads=True, **settings)


def dot(first, second):
    return sum((a * b).sum() for a, b in zip(first, second, strict=True))


def probed_gradients(model, row, update):
    """At f_0, a LoRA matrix A gets scaling · Pᵀ · ∂L/∂W, from the gradient of the weight that it adapts."""
    layers = {name: layer for name, layer in model.named_modules() if hasattr(layer, "lora_A")}
    found = dict(zip(trainable(model), gradients(model, loss(model, [row], update)), strict=True))
    generator = torch.Generator().manual_seed(0)
    for name, layer in layers.items():
        second, weight = layer.lora_B["default"].weight, layer.base_layer.weight
        if not second.any():
            weight.requires_grad_(True)
            (whole,) = torch.autograd.grad(loss(model, [row], update), weight)
            weight.requires_grad_(False)
            whole = whole.T if layer.fan_in_fan_out else whole
            probe = (torch.randint(2, second.shape, generator=generator) * 2 - 1) / (
                3 * whole.shape[1]
            ) ** 0.5
            found[f"{name}.lora_A.default.weight"] = layer.scaling["default"] * probe.double().T @ whole
    return list(found.values())


def fisher(model, rows, update):
    each = [probed_gradients(model, row, update) for row in rows]
    return [torch.stack(parts).square().mean(0) for parts in zip(*each, strict=True)]


def weights(model):
    return [parameter.detach().clone() for parameter in parameters(model)]


def in_batches(rows, size):
    return [rows[start : start + size] for start in range(0, len(rows), size)]


class Optimiser:
    def __init__(self, model, update):
        self.parameters, self.clip = parameters(model), update.clip
        groups = [
            {"params": [p for p in self.parameters if p.ndim > 1], "weight_decay": update.weight_decay},
            {"params": [p for p in self.parameters if p.ndim == 1], "weight_decay": 0.0},
        ]
        self.inner = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[update.optimizer](groups, update.lr)

    def step(self, gradient, moving=None):
        for parameter, part in zip(self.parameters, gradient, strict=True):
            parameter.grad = part.detach().clone()
        if self.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.clip)
        before = [(p.detach().clone(), copy.deepcopy(self.inner.state[p])) for p in self.parameters]
        self.inner.step()
        for parameter, (old, old_state), moves in zip(self.parameters, before, moving or [], strict=False):
            parameter.data = torch.where(moves, parameter.data, old)
            state = self.inner.state[parameter]
            for key in {"exp_avg", "exp_avg_sq"} & set(state):
                state[key] = torch.where(moves, state[key], old_state.get(key, 0.0))


def most_interfered(model, candidates, errors, update, count):
    trial = copy.deepcopy(model)
    optimiser = Optimiser(trial, update)
    for batch in in_batches(errors, update.batch_size):
        optimiser.step(gradients(trial, loss(trial, batch, update)))
    rise = {row: (loss(trial, [row], update) - loss(model, [row], update)).item() for row in candidates}
    cut = sorted(rise.values())[-count]
    return [row for row in candidates if rise[row] >= cut]


class Reference:
    def __init__(self, scenario, task, upstream):
        self.update, self.upstream, self.model = scenario.update, upstream, load(task)
        self.task = task
        self.parts = {
            name: BUILT_IN[name].Options(**scenario.options(name)) for name in scenario.strategy.split("+")
        }
        self.optimiser, self.initial = Optimiser(self.model, self.update), weights(self.model)
        self.inner_products, self.cosines, self.loss_norms, self.projections = [], [], [], 0
        self.keeper = next((name for name in ("er", "mir", "agem", "derpp") if name in self.parts), None)
        if self.keeper:
            half = self.parts[self.keeper].buffer_size // 2
            self.memory = ReplayMemory(Reservoir(half), Reservoir(half), 0.5)
            self.memory.upstream.add(upstream, Random(f"{SEED}/{self.keeper}/0"))
            self.stored = {}
            self.store_logits()
        if "ewc" in self.parts:
            self.fisher = fisher(self.model, upstream[: self.parts["ewc"].fisher_size], self.update)
            self.anchor = weights(self.model)

    def run(self, episodes):
        heard = []
        for episode in episodes:
            self.rngs = {name: Random(f"{SEED}/{name}/{episode.number}") for name in self.parts}
            rows = [] if "frozen" in self.parts else list(episode.errors)
            if offline := self.parts.get("offline"):
                rows += [
                    *episode.successes,
                    *self.rngs["offline"].sample(self.upstream, offline.upstream_size),
                ]
            if retrain := self.parts.get("retrain"):
                heard += [*episode.successes, *episode.errors]
                rows = list(dict.fromkeys([*self.upstream[: retrain.upstream_size], *heard]))
                self.model = load(self.task)
                self.optimiser = Optimiser(self.model, self.update)
            if dpo := self.parts.get("dpo"):
                self.losers = {
                    said.query: self.task.example(said.query, [said.rejected]) for said in episode.feedback
                }
                rows += [row for row in episode.successes if row.query in self.losers]
                self.frozen = load(self.task) if dpo.reference == "base" else copy.deepcopy(self.model)
            if self.parts.keys() & {"kto", "unlikelihood"}:
                self.disliked = [self.task.example(said.query, [said.rejected]) for said in episode.feedback]
                rows += [*episode.successes, *self.disliked]
                self.rows, self.frozen = rows, load(self.task)
            if rows:
                self.distilled = self.not_errors(episode) if "lwf" in self.parts else []
                self.train(rows, Random(f"{SEED}/order/{episode.number}"))
                self.merge()
            self.remember(episode.errors)
        return {name: parameter.detach() for name, parameter in trainable(self.model).items()}

    def not_errors(self, episode):
        size, rng = self.parts["lwf"].size, self.rngs["lwf"]
        successes = rng.sample(episode.successes, len(episode.successes))
        self.teacher = copy.deepcopy(self.model)
        return (successes + rng.sample(self.upstream, size))[:size]

    def divergence(self, rows):
        old, new = (
            torch.cat([logits(model, row) for row in rows]).softmax(1) for model in (self.teacher, self.model)
        )
        if (k := self.parts["lwf"].top_k) < old.shape[1]:
            tops = [each.gather(1, old.topk(k).indices) for each in (old, new)]
            old, new = (torch.cat([top, 1 - top.sum(1, keepdim=True)], dim=1) for top in tops)
        return kl_div(new.log(), old.detach(), reduction="batchmean")

    def preference(self, batch):
        unpaired = [row for row in batch if row.query not in self.losers]
        total = len(unpaired) * loss(self.model, unpaired, self.update) if unpaired else 0
        for chosen in (row for row in batch if row.query in self.losers):
            policy, frozen = (
                logprob(model, chosen) - logprob(model, self.losers[chosen.query])
                for model in (self.model, self.frozen)
            )
            total = total + torch.log1p(torch.exp(-self.parts["dpo"].beta * (policy - frozen.detach())))
        return total / len(batch)

    def prospects(self, batch):
        """Against f_0, and with both kinds of reply weighing alike."""

        def reward(row):
            return logprob(self.model, row) - logprob(self.frozen, row).detach()

        before = {row: self.rows[place - 1] for place, row in enumerate(self.rows)}
        kl = max(
            0, sum(reward(replace(row, targets=before[row].targets)).item() for row in batch) / len(batch)
        )
        beta, total = self.parts["kto"].beta, 0
        for row in batch:
            if row in self.disliked:
                weight = (len(self.rows) - len(self.disliked)) / len(self.disliked)
                total = total + weight / (1 + torch.exp(beta * (kl - reward(row))))
            else:
                total = total + 1 / (1 + torch.exp(beta * (reward(row) - kl)))
        return total / len(batch)

    def unlikelihood(self, batch):
        liked = [row for row in batch if row not in self.disliked]
        total = len(liked) * loss(self.model, liked, self.update) if liked else 0
        for row in set(batch) - set(liked):
            total = total - self.parts["unlikelihood"].lam * torch.log(1 - logprob(self.model, row).exp())
        return total / len(batch)

    def merge(self):
        if merge := self.parts.get("merge"):
            anchors = self.initial if merge.toward == "initial" else self.start
            for parameter, anchor in zip(parameters(self.model), anchors, strict=True):
                parameter.data = torch.lerp(anchor, parameter.data, merge.share)

    def draw(self, count):
        return self.memory.draw(count, self.rngs[self.keeper])

    def train(self, rows, order):
        self.start, drawn = weights(self.model), []
        if er := self.parts.get("er"):
            drawn = self.draw(er.replay_size)
        if mir := self.parts.get("mir"):
            drawn = most_interfered(self.model, self.draw(mir.candidates), rows, self.update, mir.replay_size)
        for _ in range(self.update.epochs):
            batches = in_batches(order.sample(rows, len(rows)), self.update.batch_size)
            share = ceil(self.parts[self.keeper].replay_size / len(batches)) if self.keeper else 0
            for index, batch in enumerate(batches):
                self.matched = self.distilled[index :: len(batches)]
                self.step(batch, self.draw(share) if er and er.fresh else drawn[index :: len(batches)], share)

    def step(self, batch, replay, share):
        model, parts, update = self.model, self.parts, self.update
        own = {"dpo": self.preference, "kto": self.prospects, "unlikelihood": self.unlikelihood}
        replaced = [own[name](batch) for name in parts if name in own]
        total = errors = replaced[0] if replaced else loss(model, batch, update)
        if replay:
            replayed = loss(model, replay, update)
            total = errors + replayed
            a, b = (gradients(model, value, create_graph=True) for value in (errors, replayed))
            self.inner_products.append(dot(a, b).item())
            self.cosines.append((dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()).item())
            self.loss_norms.append((dot(a, a) + 2 * dot(a, b) + dot(b, b)).sqrt().item())
        if "ip_reg" in parts:
            total = total + parts["ip_reg"].lam * torch.relu(-update.lr * dot(a, b))
        if "l2" in parts:
            moved = [p - start for p, start in zip(parameters(model), self.start, strict=True)]
            total = total + parts["l2"].lam * dot(moved, moved)
        if "ewc" in parts:
            squares = [(p - anchor) ** 2 for p, anchor in zip(parameters(model), self.anchor, strict=True)]
            total = total + parts["ewc"].coefficient / 2 * dot(self.fisher, squares)
        if "lwf" in parts:
            total = total + parts["lwf"].lam * self.divergence(self.matched)
        if "derpp" in parts:
            gaps = [
                logits(model, row).gather(1, self.stored[row].indices) - self.stored[row].values
                for row in self.draw(share)
            ]
            total = total + parts["derpp"].alpha * torch.cat(gaps).square().mean()
            total = total + parts["derpp"].beta * loss(model, self.draw(share), update)
        gradient, moving = gradients(model, total), None
        if "agem" in parts:
            memory = gradients(model, loss(model, self.draw(share), update))
            overlap = dot(gradient, memory) / dot(memory, memory)
            self.projections += bool(overlap < 0)
            gradient = [g - overlap.clamp(max=0) * m for g, m in zip(gradient, memory, strict=True)]
        if rule := parts.get("ip_optim"):
            inner = [
                x * y if rule.granularity == "element" else (x * y).sum() for x, y in zip(a, b, strict=True)
            ]
            gradient = [rule.weight * i.relu() * g for i, g in zip(inner, gradient, strict=True)]
            moving = [i > 0 for i in inner]
        self.optimiser.step(gradient, moving)

    def remember(self, errors):
        if self.keeper:
            self.memory.errors.add(errors, self.rngs[self.keeper])
            self.store_logits()
        if (ewc := self.parts.get("ewc")) and ewc.online and errors:
            new = fisher(
                self.model, self.rngs["ewc"].sample(errors, min(ewc.fisher_size, len(errors))), self.update
            )
            self.fisher = [ewc.decay * old + part for old, part in zip(self.fisher, new, strict=True)]
            self.anchor = weights(self.model)

    def store_logits(self):
        if derpp := self.parts.get("derpp"):
            for row in self.memory.rows:
                self.stored.setdefault(row, logits(self.model, row).detach().topk(derpp.top_k))
