"""Plug-ins in a user's own files."""

import os
import sys

from strategies.registry import find

SOURCE = """
from strategies import Strategy

class Mine(Strategy):
    title = "{}"
"""


def test_an_edit_is_seen_although_the_file_keeps_its_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    file = tmp_path / "mine.py"
    for title in ("first", "other"):
        file.write_text(SOURCE.format(title))
        os.utime(file, (1e9, 1e9))
        assert find(f"{file}:Mine")[1].title == title
