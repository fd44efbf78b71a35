import pytest
import torch

from sim.resolve.load import parts_of
from sim.workflows.sweep.declarations import read_space
from sim.workflows.sweep.plan import plan_sweep
from tests.support.ranks import train, weights_of
from tests.support.scenarios import Scenario

SMALL = ["update.epochs=1", "update.batch_size=3", "params.er.replay_size=3", "params.ewc.fisher_size=3"]


@pytest.mark.slow
@pytest.mark.usefixtures("one_rank")
def test_each_value_of_the_joint_space_changes_the_trained_weights(task):
    plan = plan_sweep("demo", SMALL, read_space("joint"), None)
    grids = {key: values.grid(3) for key, values in plan.space.dimensions.items()}
    middle = {key: grid[1] for key, grid in grids.items()}

    def trained(point):
        config = plan.config_at(point)
        options = {name: options.model_dump() for name, (_, options) in parts_of(config).items()}
        weights = weights_of(train(Scenario(config.strategy, config.update, changes=options), task))
        return torch.cat([tensor.flatten() for tensor in weights.values()])

    reference = trained(middle)
    assert torch.equal(reference, trained(middle))
    distances = {key: (trained(middle | {key: grid[0]}) - reference).norm() for key, grid in grids.items()}
    assert len(distances) == 4
    assert min(distances.values()) > 1e-3, distances
