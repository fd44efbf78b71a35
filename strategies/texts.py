"""When two texts count as the same one."""

import hashlib
import unicodedata


def folded(text: str) -> str:
    """Return `text` without differences of case and spacing."""
    return " ".join(text.casefold().split())


def digest(text: str) -> str:
    """Return a short hash of the folded text, which is empty for a blank one."""
    plain = folded(text)
    return hashlib.sha256(plain.encode()).hexdigest()[:16] if plain else ""


def label_key(label: str) -> str:
    """Return a label in the form in which its spellings are equal."""
    return unicodedata.normalize("NFC", label).strip().casefold()
