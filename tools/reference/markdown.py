"""The few pieces of Markdown that the generated pages need."""

import inspect
import re
from collections.abc import Iterable, Sequence


def page(title: str, introduction: str, blocks: Iterable[str]) -> str:
    notice = "<!-- `make docs` writes this page from the code, so change the code. -->"
    return "\n\n".join(each for each in (f"# {title}", notice, introduction, *blocks) if each) + "\n"


def prose(text: str | None) -> str:
    """Returns a docstring or a help text with each paragraph on one line."""
    paragraphs = inspect.cleandoc(text or "").split("\n\n")
    return "\n\n".join(
        re.sub(r"<(?![^`]*`(?:[^`]*`[^`]*`)*[^`]*$)", "&lt;", " ".join(each.split())) for each in paragraphs
    )


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[prose(cell).replace("\n\n", " ").replace("|", "\\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *lines)) if lines else ""


def code(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```" if text else ""
