"""Write the study's tables and pictures into the manual: python -m benchmarks.study.pages"""

import re
from pathlib import Path

from benchmarks.study import saved
from benchmarks.study.blocks import BLOCKS
from benchmarks.study.pictures import PICTURES

DOCS = saved.FOLDER.parent
BLOCK = re.compile(r"(<!-- study: (\w+) (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
"""A table's place in a page, with the table's name and its task."""


def pages() -> dict[Path, str]:
    """Return what each page with such tables should hold."""

    def filled(place: re.Match[str]) -> str:
        return f"{place[1]}\n{BLOCKS[place[2]](place[3])}\n{place[4]}"

    texts = {page: page.read_text(encoding="utf-8") for page in DOCS.glob("*.md")}
    return {page: BLOCK.sub(filled, text) for page, text in texts.items() if BLOCK.search(text)}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
    for name, draw in PICTURES.items():
        draw().savefig(DOCS / name)
