"""What every report is made of, and how it is written to a folder."""

import html
import json
import re
import zlib
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from os import PathLike
from pathlib import Path

import jinja2
import polars as pl

from veilmatch.shared.errors import InvalidInputError

_FORMULA = r"^([=+\-@\t\r])"


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """So many columns on the left hold words, and the others numbers."""


@dataclass(frozen=True)
class Chart:
    description: str
    svg: bytes


@dataclass(frozen=True)
class Section:
    title: str
    explanation: str
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    remarks: Sequence[str] = ()
    """Paragraphs under the tables."""


@dataclass(frozen=True, repr=False)
class Report:
    title: str
    subtitle: str
    notes: Sequence[str]
    summary: Sequence[Table]
    """What the terminal shows."""
    figures: Mapping[str, object]
    """What `--json` prints and `report.json` holds."""
    sections: Callable[[], Sequence[Section]]
    """The page. It is drawn only if it is written."""
    raw_scores: Callable[[], Mapping[str, pl.DataFrame]] = field(default=dict)
    headline: str = ""
    warnings: Sequence[str] = ()
    """What a reader must know before any figure."""
    hashes: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each thing that the report was made from."""
    pages: Mapping[str, "Report"] = field(default_factory=dict)
    """Further pages for other readers, each under the name of its file."""
    date: str = field(default_factory=lambda: datetime.now(UTC).date().isoformat())
    version: str = field(default_factory=lambda: version("veilmatch"))

    def __repr__(self) -> str:
        return "\n".join(filter(None, (self.subtitle, *self.warnings, self.headline, *self.notes)))

    def _repr_html_(self) -> str:
        """Shows the report in a notebook. It is in a frame, so that the page's style stays its own."""
        page = html.escape(_page(self, self.sections()))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 45rem; border: 0"></iframe>'

    def as_json(self) -> str:
        about = {"date": self.date, "version": self.version, "sha256": self.hashes}
        notes = [*self.warnings, *self.notes]
        return json.dumps({**self.figures, "notes": notes, "provenance": about}, indent=2, allow_nan=False)

    def write(self, folder: str | PathLike[str]) -> None:
        """Writes report.html and report.json, and beside them the raw scores and each chart."""
        prepare_folder(folder := Path(folder))
        for name, frame in self.raw_scores().items():
            inert(frame).write_csv(folder / (_file_name(name) + ".csv"))
        sections = self.sections()
        for number, (section, chart) in enumerate(((each, chart) for each in sections for chart in each.charts), 1):
            name = _file_name(f"{section.title} {chart.description.partition(':')[0]}".lower().replace(",", ""))
            (folder / f"chart-{number:02}-{name}.svg").write_bytes(chart.svg)
        (folder / "report.json").write_text(self.as_json() + "\n", "utf-8")
        (folder / "report.html").write_text(_page(self, sections), "utf-8", "backslashreplace")
        for name, page in self.pages.items():
            (folder / f"{name}.html").write_text(_page(page, page.sections()), "utf-8", "backslashreplace")


def inert(frame: pl.DataFrame) -> pl.DataFrame:
    """Puts an apostrophe before each text that a spreadsheet would run as a formula."""
    cells = frame.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1"))
    return cells.rename(lambda column: re.sub(_FORMULA, r"'\1", column))


def prepare_folder(folder: Path) -> None:
    """Makes a report's folder. Call it before a long run too, so that a bad path costs nothing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(f"cannot make the folder {folder}: {error.strerror}") from None


def _file_name(text: str) -> str:
    """Returns a safe name for a file. A checksum stands for the middle of a text that is too long for a file's name."""
    name = re.sub(r"[^\w+.-]", "_", text)
    return name if len(name.encode()) <= 200 else f"{name[:20]}_{zlib.crc32(name.encode()):08x}_{name[-20:]}"


def _page(report: Report, sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template("page.html").render(report=report, sections=sections)
