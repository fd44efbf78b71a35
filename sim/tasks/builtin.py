"""The tasks that a config can name."""

from sim.tasks.base import Task
from sim.tasks.classify.task import Classify
from sim.tasks.dialogue.task import Dialogue
from sim.tasks.facts.task import Facts
from sim.tasks.generate.task import Generate
from sim.tasks.qa.task import QA

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classify, QA, Generate, Dialogue, Facts)}
