"""A Fisher by layer, and its counts above thresholds."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from sim.config.schema import FisherConfig
from sim.models.anatomy import place_of

QUANTILES = (0.9, 0.99, 0.999, 0.9999)
MOST_DECADES = 8


def analyse(
    fisher: Mapping[str, np.ndarray], config: FisherConfig
) -> tuple[float, pd.DataFrame, pd.DataFrame]:
    """Return the main threshold, a row for each tensor, and a row for each threshold and tensor."""
    every = np.concatenate([values.ravel() for values in fisher.values()])
    quantiles = sorted({*QUANTILES, config.quantile})
    at_quantile = dict(zip(quantiles, np.quantile(every, quantiles, method="lower").tolist(), strict=True))
    main = config.threshold or at_quantile[config.quantile]
    top = math.floor(math.log10(every.max() or 1))
    fixed = {float(f"1e{top - down}") for down in range(MOST_DECADES)} | (
        {main} if config.threshold else set()
    )
    thresholds = [*at_quantile.items(), *((math.nan, value) for value in fixed)]

    def above(values: np.ndarray, threshold: float) -> int:
        return int(np.count_nonzero(values > threshold))

    layers = pd.DataFrame(
        {
            "parameter": name,
            **vars(place_of(name)),
            "size": values.size,
            "mean": float(values.mean(dtype=np.float64)),
            "max": float(values.max()),
            "above": above(values, main),
        }
        for name, values in fisher.items()
    )
    counts = pd.DataFrame(
        {"threshold": threshold, "quantile": quantile, "parameter": name, "above": above(values, threshold)}
        for quantile, threshold in sorted(thresholds, key=lambda pair: pair[1])
        for name, values in fisher.items()
    )
    return main, layers.assign(share=layers["above"] / layers["size"]), counts
