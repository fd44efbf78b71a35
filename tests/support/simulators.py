"""A simulator in this process, and its made-up replies."""

from sim.core.samples import Reply
from sim.resolve.components import Components
from sim.runtime.simulator import Simulator, SimulatorSpec
from strategies import Answer


def start_simulator(config, pool, held_out, stream=None):
    """One whose baseline has been evaluated. `stream` takes the place of the config's class."""
    components, simulator = Components(config), Simulator()
    stream, judge = stream or components.stream, components.task.judge
    simulator.start(
        SimulatorSpec(config, stream, stream.Options(), pool, held_out, judge, components.metrics)
    )
    evaluate(simulator, lambda query: "", size=99)
    return simulator


def serve(simulator, reply):
    """Answer an episode's queries with `reply`, and return the feedback that then arrives."""
    queries = enumerate(simulator.queries())
    simulator.score([Reply(id, query, Answer(reply(query)), version=0) for id, query in queries])
    feedback, _ = simulator.feedback()
    return feedback


def evaluate(simulator, reply, size, update=None):
    return simulator.evaluate([Answer(reply(query)) for query in simulator.eval_queries(size, update)])
