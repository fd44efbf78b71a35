"""Real faults at a chosen moment. Each happens if a file of its name lies in the folder `faults`."""

import os
import signal
import time
from pathlib import Path

import ray

import strategies
from strategies import Strategy, Trigger


def strikes_once(file):
    try:
        file.unlink()
    except FileNotFoundError:
        return False
    return True


def is_on_head():
    here = ray.get_runtime_context().get_node_id()
    return any(n["NodeID"] == here and "node:__internal_head__" in n["Resources"] for n in ray.nodes())


class Fragile(Strategy):
    class Options(strategies.Options):
        faults: str

    def after_update(self, episode):
        faults = Path(self.options.faults)
        if (episode.number >= 4 and strikes_once(faults / "rank")) or (faults / "always").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if (faults / "node").exists() and not is_on_head() and strikes_once(faults / "node"):
            os.kill(os.getppid(), signal.SIGKILL)  # Its node's raylet.
            os.kill(os.getpid(), signal.SIGKILL)
        while episode.number >= 9 and (faults / "hold").exists():
            (faults / "held").touch()
            time.sleep(0.1)


class Brittle(Trigger):
    Options = Fragile.Options
    episodes = 0

    def observe(self, errors):
        self.episodes += 1
        if self.episodes == 8 and strikes_once(Path(self.options.faults, "server")):
            os.kill(os.getpid(), signal.SIGKILL)

    def is_due(self):
        return False
