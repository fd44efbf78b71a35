"""`offline`, which also reports how its rank computes."""

import os
from pathlib import Path

import torch

from strategies.offline import Offline


class Threads(Offline):
    """It writes its rank's threads and its niceness."""

    name = "threads"

    def after_update(self, episode):
        report = f"{torch.get_num_threads()} {os.nice(0)}"
        Path(os.environ["THREADS_FILE"]).write_text(report)
