"""g ← g − (g·g_ref / g_ref·g_ref)·g_ref if g·g_ref < 0, where g_ref is the gradient on a draw from memory.

This is A-GEM, from "Efficient Lifelong Learning with A-GEM".
"""

from math import ceil

from strategies import MemoryOptions, MemoryStrategy, Step, Vector


class AGEM(MemoryStrategy):
    """A-GEM: take out of each gradient the part that would raise the loss on a sample of old examples."""

    name = "agem"
    title = "A-GEM"
    vectors = 3
    reads_gradients = False
    options: MemoryOptions

    def rule(self, step: Step, gradient: Vector) -> Vector:
        sample = self.memory.draw(ceil(self.options.replay_size / step.batch.count), self.rng)
        reference = self.learner.gradient(sample)
        overlap = gradient.dot(reference)
        if overlap >= 0:
            return gradient
        return gradient - overlap / reference.dot(reference) * reference
