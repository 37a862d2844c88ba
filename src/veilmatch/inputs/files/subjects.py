"""Which column names the subject of each row, in the same file or in a file of labels."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from veilmatch.inputs.files import formats
from veilmatch.inputs.files.columns import FILE_NAME, Column, plain_name
from veilmatch.inputs.files.joins import matching_rows
from veilmatch.inputs.files.reading import Reading, choices, opening
from veilmatch.inputs.files.tables import Table, least

_PEOPLE = "subject|person|speaker|spk|user|customer|member|staff|participant|employee|emp|student|patient|badge"
_BY_PREFERENCE = (
    "subjects?|subject_?id|subject_name",
    "person(_id|_name)?|identity|(speaker|user)(_id)?|employee_id",
    "(customer|member|staff|participant)_id",
    "names?|labels?|class|target|y",
    "ids?",
    rf"({_PEOPLE})s?(_?(ids?|no|nr|number|code|names?))?|full_?name|identities|uid|keys",
)
NAMES = "|".join(_BY_PREFERENCE)
_SURE = "subjects?|.+id"
"""A column of such a name is believed, even if one of a lower rank groups the rows in another way."""
_VAGUE = "labels?|class|target|y|keys"
"""A column of such a name may hold anything, so it casts no doubt on one of a higher rank."""
_FILES = "path|file(_?name)?|image|utt(erance)?"
ASK = "name its column 'subject', or choose one with --subject-column"


def take_subject(table: Table) -> Column | None:
    """Call it once the embedding is taken, so that a table without a header has few columns left."""
    candidates = table.asked(choices.get().subject_column)[:1] or (_named if table.headed else _unnamed)(table)
    if not candidates:
        return None
    column = table.take_one("subject", candidates, "--subject-column")
    if column.cells.dtype.is_float():
        column.check(column.cells % 1 != 0, "{} cannot be a subject; use names or whole numbers")
    # numpy.savetxt writes the subject 7 as 7.000000000000000000e+00.
    spelled_out = not table.headed and table.columns[1:] and column.is_count and "." in str(column.cells[0])
    return replace(column, cells=pl.Series(column.numbers())) if spelled_out else column


def _named(table: Table) -> list[Column]:
    """The column of the highest rank, and any other that is plausible and would group the rows in another way."""
    in_a_box = [each for each in table.named("x") if not each.holds_lists] and table.named("y")
    found = [each for each in table.named(NAMES) if not each.holds_lists and each not in in_a_box]
    found = [each for each in found if not (each.has_fractions and re.fullmatch(_VAGUE, each.name))]
    heights = {len(each.cells) for each in table.taken}
    found = least(
        {each: (len(each.cells) not in heights, bool(FILE_NAME.search(str(each.cells[0])))) for each in found}
    )
    rank = {each: [bool(re.fullmatch(names, each.name)) for names in _BY_PREFERENCE].index(True) for each in found}
    if (best := min(found, key=lambda each: (rank[each], each.cells.dtype.is_numeric()), default=None)) is None:
        return []
    names, rivals = best.texts(), []
    shared = names.filter(names.is_duplicated()).n_unique()
    for each in found:
        plausible = rank[each] == rank[best] or not (re.fullmatch(_SURE, best.name) or re.fullmatch(_VAGUE, each.name))
        if not plausible or len(each.cells) != len(names):
            continue
        groups = pl.DataFrame({"best": names, "each": each.ids})
        if each.is_unique and each is not best and shared > max(1, names.n_unique() / 4):  # Too many to be namesakes.
            table.warn(f"{each} differs in every row and was taken for a sample's id; --subject-column overrides that")
        elif not groups.n_unique() == names.n_unique() == groups["each"].n_unique():
            rivals.append(each)
    return [best, *rivals]


def _unnamed(table: Table) -> list[Column]:
    """Guesses the subject's column. Names are likelier than numbers, and both than row numbers or paths."""
    return least(
        {each: (each.holds_paths, each.counts_rows, each.is_numeric) for each in table.free if each.may_be_names}
    )


def read_names(path: Path) -> list[str]:
    """Returns each subject once, of a list of names or of a table that has other columns too."""
    table = _one_name_a_line(path, set())
    if table and not table.height:
        raise table.refusal("it has a header, and no names")
    if table is None or table.columns[0].cells.str.contains(r"\.\d.*\.\d").any():  # Those lines hold embeddings.
        table = formats.read_table(path, f"{NAMES}|{_FILES}")
    if (column := take_subject(table)) is None:
        raise table.refusal(f"it does not say which column has the subjects; {ASK}")
    names = column.texts().unique(maintain_order=True).to_list()
    table.announce(subjects=len(names))
    return names


def read_labels(path: Path, samples: Table) -> pl.Series:
    """The subject of each row of `samples`, matched by an id that both files have or else in order."""
    ids = [each for each in samples.free if each.may_be_names and each.is_unique]
    known = {name for each in ids for name in each.ids}
    table = _one_name_a_line(path, known) or formats.read_table(path, f"{NAMES}|{_FILES}")
    table.headed = bool(table.named(NAMES))
    if not table.headed and len(table.columns) > 1 and not choices.get().subject_column:
        keys = [each for each in table.columns if each.is_unique and _are_sample_ids(each.ids, known)]
        table.take("id", sorted(keys, key=lambda each: (each.ids[-1] not in known, not each.holds_paths))[:1])
    if (column := take_subject(table)) is None or len(column.cells) < table.height:
        raise table.refusal(f"it does not say which column has the subjects; {ASK}")
    theirs = [each for each in table.longest if each.number != column.number and each.may_be_names and each.is_unique]
    rows = matching_rows(samples, ids, table, theirs)
    for each in samples.taken.intersection(ids):
        each.check(pl.Series(rows < 0), "{!r} has no subject in the file of labels")
    table.announce(labels=len(column.cells))
    return column.texts().gather(rows)


def _are_sample_ids(names: Iterable[str], known: set[str]) -> bool:
    return all(name in known or re.search(r"[\d/]|\.\w{3}", name) for name in names)


def _one_name_a_line(path: Path, known: set[str]) -> Table | None:
    """Such a file is not cut into columns, since a name may hold spaces and commas. None for any other file."""
    if not formats.is_text(path):
        return None
    with opening(path, "text"):
        lines = formats.read_text(path, reading := Reading(str(path))).split("\n")
    names = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip(" ,;\t`")}
    top, bare = list(names.items())[:5], [re.sub('".*?"', "", name) for name in names.values()]
    titles = [(number, line) for number, line in top if any(_is_title(each, bare) for each in line.split(","))]
    above, title = titles[-1] if titles else (0, "")
    cut = r"[\t;|,]" if title or path.suffix.lower() != ".txt" else rf"[\t;|]|,.*{FILE_NAME.pattern}"
    cut += "| " if not title and re.fullmatch(r"subject \w+|\w+ subject", top[0][1] if top else "") else ""
    firsts = [parts[0] for line in bare[1:] if len(parts := re.split("[ ,]", line, maxsplit=1)) > 1]
    if not bare or re.search(cut, bare[-1]) or (len(set(firsts)) > len(bare) / 2 and _are_sample_ids(firsts, known)):
        return None
    rows = np.array([number for number in names if number > above])
    cells = pl.Series([names[number].strip('"') for number in rows], dtype=pl.String)
    return Table(reading, [Column(reading.file, 1, title, cells, rows)], headed=bool(title))


def _is_title(cell: str, lines: list[str]) -> bool:
    asked = (plain_name(name) for name in choices.get().subject_column if not name.isdigit())
    return bool(re.fullmatch("|".join([NAMES, *asked]), plain_name(cell))) and lines.count(cell) < 2
