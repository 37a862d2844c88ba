"""Mistakes in the checks of what is enrolled, which would store two people as one or let strangers in."""

from tests.mistakes import in_file

_TESTS = "inputs/test_cautions.py:"
_FACES = "inputs/extractors/test_masks_and_bystanders.py:"
MISTAKES = [
    *in_file(
        "inputs/cautions.py",
        ("two samples of strangers", "foreign.sum() >= len", "foreign.sum() > len", f"{_TESTS}two_people_of_one_name"),
        ("a second person's samples", "[] if another or", "[] if", f"{_TESTS}two_people_of_one_name"),
        ("samples past the stored ones", "rows[_STORED :: 1 + len(rows) // _STORED]", "rows[:0]", f"{_TESTS}one_name"),
        ("samples taken for subjects", "if not twins and count", "if count", f"{_TESTS}samples_taken_for_subjects"),
        ("strangers who match", "_MOST_MATCHING * len(scores) + 2", "len(scores)", f"{_TESTS}too_often_by_chance"),
    ),
    *in_file(
        "inputs/extractors/quality/recognisability.py",
        ("masks", "for each in self._masked]", "for each in ()]", f"{_FACES}do_not_betray"),
        ("a fisheye lens", "unit(wide - narrow)", "0 * wide", "inputs/extractors/test_quality.py:a_fisheye_lens"),
    ),
    *in_file(
        "inputs/extractors/faces.py",
        (
            "a second face",
            "sharpness[each] >= least or",
            "not each or",
            f"{_FACES}a_bystanders",
        ),
    ),
    *in_file(
        "client/collection.py",
        ("an unchecked file", "found if force else", "found if True else", f"{_TESTS}nothing_is_enrolled"),
        ("unchecked members", "inside if force else", "inside if True else", f"{_TESTS}nothing_is_enrolled"),
    ),
]
