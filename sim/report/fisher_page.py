"""What a Fisher's page says."""

import math
from typing import Any

import pandas as pd

from sim.core.wording import counted
from sim.report.fisher_charts import draw_fisher
from sim.results.fisher import Fisher

FAMILY_HEADER = ["family", "weights", "mean Fisher", "above the threshold", "share of them"]


def fisher_content(fisher: Fisher) -> dict[str, Any]:
    """Return the variables of the template of a Fisher's page."""
    return {
        "facts": fisher.summary,
        "findings": fisher_findings(fisher),
        "charts": draw_fisher(_in_blocks(fisher.layers), fisher.settling, fisher.summary["threshold"]),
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
