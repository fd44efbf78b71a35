"""Beginning a run on trainer ranks that are already there."""

from cluster.handles import Handle
from cluster.plugins import send_by_value
from cluster.rank import EngineFacts, Fishers, Rank
from cluster.shipping import Stored
from cluster.snapshot import Snapshot
from cluster.trainer import TrainerSpec


def start_training(
    ranks: Handle[Rank], spec: TrainerSpec, snapshot: Snapshot | None = None, fishers: Fishers | None = None
) -> EngineFacts:
    """Begin a new run, from f_0 or from `snapshot`. It uses `fishers`, and adds any new ones to them."""
    send_by_value(spec.classes)
    facts, computed = ranks.call(Rank.start, spec, snapshot, None if fishers is None else dict(fishers))
    if fishers is not None:
        fishers.update({key: Stored(fisher) for key, fisher in computed.items()})
    return facts
