"""Files of comparison scores, as the field's tools and spreadsheets write them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from veilmatch.inputs.files import numpy_files, score_columns
from veilmatch.inputs.files.tables import Table, plain_name, read_table
from veilmatch.inputs.scores import Scores, Side
from veilmatch.shared.arrays import Booleans, Floats, Integers
from veilmatch.shared.errors import InvalidInputError


@dataclass(frozen=True, eq=False)
class ScoreFile:
    source: str
    columns: dict[str, Scores]
    """One score, or several of the same pairs."""
    failures: tuple[int, int]
    """Mated and non-mated rows without a finite score, which are left out."""
    notes: list[str] = field(default_factory=list)


def read_scores(path: Path, wanted: Sequence[str] = ()) -> ScoreFile:
    """One file with both classes."""
    notes: list[str] = []
    if path.suffix.lower() in numpy_files.SUFFIXES:
        return _from_arrays(path)
    table = _table(path, wanted)
    if sides := score_columns.side_by_side(table):
        mated, non_mated = (table.numbers(column)[table.filled(column)] for column in sides)
        return _assemble(path.name, ["score"], mated[:, None], non_mated[:, None], None, notes)
    chosen = score_columns.scores(table, wanted)
    is_mated, subjects = score_columns.classes(table, chosen, notes)
    names = [table.names[column] if table.names else "score" for column in chosen]
    return _split(
        path.name, names, np.column_stack([table.numbers(column) for column in chosen]), is_mated, subjects, notes
    )


def read_two(mated: Path, non_mated: Path, wanted: Sequence[str] = ()) -> ScoreFile:
    """One file for each class."""
    notes: list[str] = []
    (names, first), (_, second) = (_one_class(path, wanted, notes) for path in (mated, non_mated))
    if first.shape[1] != second.shape[1]:
        raise InvalidInputError(f"{mated} has {first.shape[1]} scores a pair, but {non_mated} has {second.shape[1]}")
    return _assemble(f"{mated.name} and {non_mated.name}", names, first, second, None, notes)


def _table(path: Path, wanted: Sequence[str]) -> Table:
    names = set(map(plain_name, wanted))
    return read_table(path, lambda name: name in names or score_columns.is_known(name))


def _one_class(path: Path, wanted: Sequence[str], notes: list[str]) -> tuple[list[str], Floats]:
    if path.suffix.lower() in numpy_files.SUFFIXES:
        arrays = numpy_files.Arrays(path)
        if len(arrays) != 1:
            raise InvalidInputError(f"{path} holds {len(arrays)} arrays, where one of scores is expected")
        return ["score"], _flat(next(iter(arrays.values())), path)
    table = _table(path, wanted)
    if (joined := score_columns.cut_at_decimal_commas(table)) is not None:
        notes.append(f"The commas in {path.name} were read as decimal commas.")
        return ["score"], joined[:, None]
    if table.names is None and len(table.rows) == 1:
        return ["score"], np.array([table.numbers(column) for column in range(len(table.columns))])
    chosen = score_columns.scores(table, wanted)
    names = [table.names[column] if table.names else "score" for column in chosen]
    return names, np.column_stack([table.numbers(column) for column in chosen])


def _from_arrays(path: Path) -> ScoreFile:
    arrays = numpy_files.Arrays(path)
    mated, non_mated = (arrays.first_named(names) for names in score_columns.SIDE_NAMES)
    if mated and non_mated:
        return _assemble(path.name, ["score"], _flat(arrays[mated], path), _flat(arrays[non_mated], path), None, [])
    scores, labels = arrays.first_named(("scores", "score")), arrays.first_named(("labels", *score_columns.LABEL_NAMES))
    if scores and labels and arrays[scores].size == arrays[labels].size:
        pair = np.column_stack([_flat(arrays[labels], path), _flat(arrays[scores], path)])
    else:
        pair = next(iter(arrays.values())) if len(arrays) == 1 else np.empty(0)
    if pair.ndim == 2 and pair.shape[1] == 2 and pair.dtype.kind in "fiu":
        for label, score in (pair.T, pair.T[::-1]):
            if np.isin(label, (-1, 0, 1)).all():
                return _split(path.name, ["score"], _flat(score, path), label == 1, None, [])
    raise InvalidInputError(
        f"{path} does not say which scores are mated; save rows of label (1 is mated) and score, or arrays named "
        "'mated' and 'non_mated', or give two files with --mated and --non-mated"
    )


def _flat(array: numpy_files.Array, path: Path) -> Floats:
    if array.dtype.kind not in "fiub" or sum(size > 1 for size in array.shape) > 1:
        raise InvalidInputError(f"{path} must hold a flat array of scores, not {array.dtype} of shape {array.shape}")
    return np.asarray(array, np.float64).reshape(-1, 1)


def _split(
    source: str, names: list[str], scores: Floats, is_mated: Booleans, subjects: Integers | None, notes: list[str]
) -> ScoreFile:
    whose = None if subjects is None else (subjects[is_mated, :1], subjects[~is_mated])
    return _assemble(source, names, scores[is_mated], scores[~is_mated], whose, notes)


def _assemble(
    source: str,
    names: list[str],
    mated: Floats,
    non_mated: Floats,
    subjects: tuple[Integers, Integers] | None,
    notes: list[str],
) -> ScoreFile:
    sides, failures = [], []
    for scores, whose in zip((mated, non_mated), subjects or (None, None), strict=True):
        finite = np.isfinite(scores).all(axis=1)
        failures.append(len(scores) - int(finite.sum()))
        kept = finite if failures[-1] else slice(None)
        sides.append([Side(column[kept], None if whose is None else whose[kept]) for column in scores.T])
    try:
        columns = {name: Scores(*pair) for name, *pair in zip(names, *sides, strict=True)}
    except InvalidInputError as error:
        raise InvalidInputError(f"{source}: {error}") from None
    return ScoreFile(source, columns, (failures[0], failures[1]), notes)
