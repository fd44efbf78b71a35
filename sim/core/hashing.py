"""Hashes that are the same in every process, for fingerprints and for seeded orders."""

import hashlib
import json


def digest(*parts: object) -> str:
    """Return a short hash of `parts`, taking the `repr` of whatever JSON cannot hold."""
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:16]
