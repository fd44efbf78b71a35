"""The paper's own grid, for the config's strategy."""

from ray import tune

SPACE = {
    "update.lr": tune.grid_search([1e-5, 2e-5, 5e-5]),
    "update.epochs": tune.grid_search([5, 10, 20]),
}
