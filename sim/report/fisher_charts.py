"""The charts of a Fisher's page."""

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

from sim.report.drawing import COLOURS, Canvas, Chart

MOST_DECADES = 6
MOST_BLOCKS_WITH_NUMBERS = 12


def draw_fisher(layers: pd.DataFrame, settling: pd.DataFrame, threshold: float) -> dict[str, list[Chart]]:
    """Return the charts of a Fisher's page, by section."""
    canvas, layers = Canvas(), layers.assign(total=layers["mean"] * layers["size"])
    # A T5 block has several norms of one name.
    size, total, above = (
        layers.pivot_table(column, "kind", "block", "sum", sort=False)
        for column in ("size", "total", "above")
    )
    _heatmap(canvas, "means", "Mean Fisher of a weight", total / size, "{:.0e}")
    _heatmap(canvas, "counts", f"Weights above {threshold:.2g}", above, "{:.0f}")
    _heatmap(canvas, "counts", "The same, in percent of each layer's weights", 100 * above / size, "{:.2g}")
    lines = {
        "tensors": "rank correlation of the tensors' means",
        "weights": "rank correlation of the weights",
        "top_overlap": "share of the top 1% of weights in common",
    }
    if len(settling):
        with canvas.chart("settling", "Agreement of two disjoint samples", wide=True) as axes:
            for (column, label), colour in zip(lines.items(), COLOURS, strict=False):
                axes.plot(settling["samples"], settling[column], "o-", ms=3, color=colour, label=label)
            axes.set_xscale("log", base=2)
            axes.set_xticks(settling["samples"], list(map(str, settling["samples"])))
            axes.set(xlabel="examples in each sample", ylim=(min(0, axes.dataLim.ymin), 1.03))
            axes.legend(loc="lower right")
    return canvas.sections


def _heatmap(canvas: Canvas, section: str, title: str, table: pd.DataFrame, number: str) -> None:
    values = table.to_numpy(float)
    if not (positive := values[values > 0]).size:
        return
    scale = LogNorm(max(positive.min(), positive.max() / 10**MOST_DECADES) * 0.99, positive.max())
    with canvas.chart(section, title, wide=True, height=0.9 + 0.22 * len(table)) as axes:
        mesh = axes.pcolormesh(
            np.ma.masked_where(~(values > 0), values), norm=scale, cmap="YlGnBu", ec="white"
        )
        bar = axes.figure.colorbar(mesh, format="%g", aspect=30)
        assert bar.solids
        bar.solids.set(rasterized=False, edgecolor="face")  # The page allows no embedded image.
        bar.minorticks_off()
        axes.set_xticks(
            np.arange(table.shape[1]) + 0.5, table.columns, rotation=45 if table.shape[1] > 8 else 0
        )
        axes.set_yticks(np.arange(len(table)) + 0.5, table.index, size=8)
        axes.invert_yaxis()
        axes.grid(False)
        for (row, column), value in np.ndenumerate(values):
            if table.shape[1] <= MOST_BLOCKS_WITH_NUMBERS and not np.isnan(value):
                text = number.format(value).replace("1e+02", "100") if value else "0"
                # Not black, which would follow the page's theme.
                colour = "white" if value and scale(value) > 0.6 else "#111111"
                axes.text(column + 0.5, row + 0.5, text, size=6, ha="center", va="center", color=colour)
