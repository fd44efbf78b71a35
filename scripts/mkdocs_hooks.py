"""MkDocs hooks that make a page of each file outside `docs/` that the manual links to."""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)")
LANGUAGES = {".py": "python", ".yaml": "yaml"}


def page_of(path: str) -> str:
    """Return the name in the site of the repository's file at `path`."""
    return path if path.endswith(".md") else f"files/{path}" + ".md" * (not path.endswith(".ipynb"))


def content_of(path: str) -> str:
    """Return a file as a page. The links of a Markdown file then start in `docs/`, as all others do."""
    text = (ROOT / path).read_text(encoding="utf-8-sig")
    if path.endswith(".md"):
        return re.sub(
            r"\]\(([^)#]+)", lambda link: "](" + os.path.relpath(Path(path).parent / link[1], "docs"), text
        )
    if path.endswith(".ipynb"):
        return text
    language = LANGUAGES.get(Path(path).suffix, "text")
    return f"---\nsearch: {{exclude: true}}\n---\n# {path}\n\n````{language}\n{text}````\n"


def on_files(files: Files, config: Any) -> Files:
    """Add the pages, and those that they link to in turn."""
    texts, added = [page.content_string for page in files.documentation_pages()], set()
    for text in texts:
        for path in set(OUTSIDE.findall(text)) - added:
            added.add(path)
            files.append(File.generated(config, page_of(path), content=(content := content_of(path))))
            texts += [content] * path.endswith(".md")
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Point a page's links at those pages."""
    if page.file.src_uri.startswith("files/"):
        return markdown
    return OUTSIDE.sub(lambda link: f"]({page_of(link[1])}", markdown)
