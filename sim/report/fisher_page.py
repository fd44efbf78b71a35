"""A Fisher's page: its findings, tables and charts."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

from sim.core.wording import counted
from sim.report.drawing import COLOURS, Canvas, Chart
from sim.results.fisher import Fisher

FAMILY_HEADER = ["family", "weights", "mean Fisher", "above the threshold", "share of them"]
MOST_DECADES = 6
MOST_BLOCKS_WITH_NUMBERS = 12


def fisher_content(fisher: Fisher) -> dict[str, Any]:
    """Return the variables of the template of a Fisher's page."""
    return {
        "facts": fisher.summary,
        "findings": fisher_findings(fisher),
        "charts": _draw(_in_blocks(fisher.layers), fisher.settling, fisher.summary["threshold"]),
        "tables": {"families": (FAMILY_HEADER, family_rows(fisher)), "thresholds": _threshold_table(fisher)},
    }


def family_rows(fisher: Fisher) -> list[list[str]]:
    """Return the cells under `FAMILY_HEADER` for each family of layers, highest mean Fisher first."""
    return [
        [
            str(name),
            f"{row['size']:,.0f}",
            f"{row['mean']:.2g}",
            f"{row['above']:,.0f}",
            _percent(row["share"]),
        ]
        for name, row in _by(fisher.layers, "family").sort_values("mean", ascending=False).iterrows()
    ]


def fisher_findings(fisher: Fisher) -> dict[str, list[str]]:
    """Return what a Fisher shows, as sentences by heading."""
    blocks, facts = _in_blocks(fisher.layers), fisher.summary
    kinds, families = _by(blocks, "kind"), _by(blocks, "family")["mean"].sort_values(ascending=False)
    means = [f"In the blocks, it is highest in {kinds['mean'].idxmax()}: {kinds['mean'].max():.2g}."]
    if len(families) > 1 and families.iloc[1] > 0:
        first, second = families.index[:2]
        ratio = families[first] / families[second]
        means.append(f"The {first} layers' mean is {ratio:,.{int(ratio < 10)}f} times the {second} layers'.")
    quantile = f", the {facts['quantile']:g} quantile" if facts["quantile"] else ""
    counts = [
        f"{counted(fisher.layers['above'].sum(), 'weight')} lie above {facts['threshold']:.2g}{quantile}."
    ]
    if kinds["above"].any():
        counts += [
            f"In the blocks, {kinds['above'].idxmax()} has the most: {kinds['above'].max():,}.",
            f"For its size, {kinds['share'].idxmax()} has the most: {_percent(kinds['share'].max())}.",
        ]
    settled = [
        f"Two disjoint samples of {counted(last['samples'], 'example')} rank the weights with a "
        f"correlation of {last['weights']:.2f}, and the tensors with {last['tensors']:.2f}. "
        f"They share {_percent(last['top_overlap'])} of their top 1% of weights."
        for last in fisher.settling.tail(1).to_dict("records")
    ]
    return {"Mean importance": means, "Counts": counts, "Settled?": settled or ["One example cannot tell."]}


def _in_blocks(layers: pd.DataFrame) -> pd.DataFrame:
    """Return the layers inside blocks, or all of them in a model whose names show no blocks."""
    inside = layers[~layers["block"].isin(["embed", "other"])]
    return inside if len(inside) else layers


def _by(layers: pd.DataFrame, column: str) -> pd.DataFrame:
    sums = (
        layers.assign(total=layers["mean"] * layers["size"]).groupby(column)[["size", "total", "above"]].sum()
    )
    return sums.assign(mean=sums["total"] / sums["size"], share=sums["above"] / sums["size"])


def _threshold_table(fisher: Fisher) -> tuple[list[str], list[list[str]]]:
    header = ["threshold", "quantile", "weights above", "in the blocks", "most in", "largest share in"]
    blocks, rows = _in_blocks(fisher.layers).drop(columns="above"), []
    for (threshold, quantile), counts in fisher.thresholds.groupby(["threshold", "quantile"], dropna=False):
        kinds = _by(blocks.merge(counts, on="parameter"), "kind")
        most, densest = kinds["above"].idxmax(), kinds["share"].idxmax()
        leaders = [f"{most} ({kinds['above'].max():,})", f"{densest} ({_percent(kinds['share'].max())})"]
        rows.append(
            [
                *(f"{threshold:.2g}", "" if math.isnan(quantile) else f"{quantile:g}"),
                *(f"{counts['above'].sum():,}", f"{kinds['above'].sum():,}"),
                *(leaders if kinds["above"].any() else ["–", "–"]),
            ]
        )
    return header, rows


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def _draw(layers: pd.DataFrame, settling: pd.DataFrame, threshold: float) -> dict[str, list[Chart]]:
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
