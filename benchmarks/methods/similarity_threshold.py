"""How many pairs `scorer=similarity` accepts.

    python -m benchmarks.methods.similarity_threshold DATA [ENCODER ...]

The pairs are from QAEdit, on which no threshold was fitted.
"""

import gzip
import json
import sys
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from sim.scorers.graded import Similarity

FACTS = 200


def main(data: Path, encoders: list[str]) -> None:
    with gzip.open(data / "qaedit/QAEdit_inter_1k.json.gz") as file:
        records = json.load(file)[:FACTS]
    kinds = {
        "unrelated answers": list(pairwise(record["target"] for record in records)),
        "unrelated questions": list(pairwise(record["prompt"] for record in records)),
        "rephrasings": [(record["prompt"], record["rephrase"]) for record in records],
    }
    for encoder in encoders:
        for threshold in (0.8, None):
            scorer = Similarity(Similarity.Options(model=encoder, threshold=threshold))
            shares = (
                f"{kind} {fmean(scorer.score(one, [other]) >= scorer.threshold for one, other in pairs):.1%}"
                for kind, pairs in kinds.items()
            )
            print(f"{encoder}, threshold={threshold} ({scorer.threshold:.3f}): {', '.join(shares)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or [Similarity.Options().model, "intfloat/e5-small-v2"])
