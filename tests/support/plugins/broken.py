"""Strategies with one fault each."""

import random

from strategies import Responder, Strategy


class Raising(Strategy):
    def before_update(self, episode):
        self.share = len(episode.errors) / 0


class Unseeded(Strategy):
    def rule(self, step, gradient):
        return gradient + random.SystemRandom().random()


class Amnesiac(Strategy):
    updates = 0

    def after_update(self, episode):
        self.updates += 1

    def rule(self, step, gradient):
        return gradient + self.updates

    def state(self):
        return {}


class ShardMinded(Strategy):
    def rule(self, step, gradient):
        return gradient.map(lambda shard: shard / shard.norm())


class Fickle(Strategy):
    trains_weights = False

    def policy(self):
        return Responder.from_state({"luck": random.SystemRandom().random()})


class Greedy(Strategy):
    def before_update(self, episode):
        import torch

        torch.empty(2**60, dtype=torch.uint8)
