"""Continual-learning strategies. The names in `__all__` are the public interface; see docs/strategies.md."""

from strategies.base import Batch, Episode, Step, Strategy
from strategies.example import Example, Output
from strategies.feedback import Feedback
from strategies.learner import Draft, LayerState, Learner
from strategies.loss import Loss
from strategies.plugin import Options
from strategies.policy import Kernel, Policy
from strategies.replay import MemoryOptions, MemoryStrategy, ReplayMemory, Reservoir
from strategies.responder import Answer, Query, Responder, ServedModel, Shot
from strategies.triggers import Trigger
from strategies.vector import Vector

__all__ = [
    "Answer",
    "Batch",
    "Draft",
    "Episode",
    "Example",
    "Feedback",
    "Kernel",
    "LayerState",
    "Learner",
    "Loss",
    "MemoryOptions",
    "MemoryStrategy",
    "Options",
    "Output",
    "Policy",
    "Query",
    "ReplayMemory",
    "Reservoir",
    "Responder",
    "ServedModel",
    "Shot",
    "Step",
    "Strategy",
    "Trigger",
    "Vector",
]
