"""Score files as other people's tools write them, and files that allow two readings."""

import json
import warnings

import numpy as np
import polars as pl
import pytest
import scipy.io
import xlsxwriter

from veilmatch import InvalidInputError
from veilmatch.evaluation.readers.score_files import read_scores, read_two
from veilmatch.inputs.files.reading import Choices, choices, listeners, setting

RNG = np.random.default_rng(3)
FIRST, SECOND = RNG.integers(12, size=(2, 200))
SECOND[::3] = FIRST[::3]
SAME = FIRST == SECOND
SCORES = RNG.normal(0.2 + 0.3 * SAME, 0.15).round(5)
EXPECTED = sorted(SCORES[SAME]), sorted(SCORES[~SAME])
TRIALS = [
    {
        "n": n,
        "a": a,
        "b": b,
        "s": s,
        "y": int(a == b),
        "d": s > 0.35,
        "left": f"id{a}/{n}.wav",
        "right": f"id{b}/t{n}.wav",
    }
    | {"word": "target" if a == b else "nontarget", "other": (n + 1) % 200}
    for n, (a, b, s) in enumerate(zip(FIRST.tolist(), SECOND.tolist(), SCORES.tolist(), strict=True))
]


def write(tmp_path, row, header="", name="scores.txt", trials=TRIALS):
    (tmp_path / name).write_text(header + "".join(row.format_map(trial) + "\n" for trial in trials))
    return tmp_path / name


def read(*arguments, reader=read_scores, options=None, **keywords):
    """The sorted mated and non-mated scores, the file, and the last reading."""
    readings = []
    chosen, listening = setting(choices, Choices(**options or {})), setting(listeners, (readings.append,))
    with chosen, listening, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        file = reader(*arguments, **keywords)
    assert [str(each.message) for each in warned] == [each for reading in readings for each in reading.warnings]
    (scores,) = file.columns.values()
    return tuple(sorted(side.scores) for side in scores.sides), file, readings[-1]


@pytest.mark.parametrize(
    ("row", "header", "label"),
    [
        ("{d},{s},{y}", "is_match,similarity,ground_truth\n", "ground_truth"),
        ("{s},{d},{y}", "score,match,same\n", "same"),
        ("{s},{d},{y}", "score,predicted_label,y_true\n", "y_true"),
        (
            "{left},{right},{word},{d},{s},0.35,cosine",
            "a,b,actual,verified,distance,threshold,distance_metric\n",
            "actual",
        ),
        ("{s},{y}", "score,match\n", "match"),
        ("{y} {s}", "# label score\n", "label"),
        ("{n},{y},{s}", ",label,value\n", "label"),
        ("{a};{b};{s};{y}", "", "4"),
        ("{y} {left} {right} {s}", "", "1"),
        ("{left} {right} {y} {s}", "", "3"),
        ("{s} {word} {left} {right}", "", "2"),
        ("{n},{y},{s}", "", "2"),
        ("{y:.18e} {s:.18e}", "", "1"),
        ("{n},{a},{b},{s}", "", None),
    ],
)
def test_the_truth_is_found_wherever_it_stands(tmp_path, row, header, label):
    found, _, reading = read(write(tmp_path, row, header))
    assert (found, reading.columns.get("label")) == (EXPECTED, label and [label])
    assert reading.counts == {"mated": SAME.sum(), "non_mated": (~SAME).sum(), "without_a_score": 0}


@pytest.mark.parametrize(
    ("row", "header", "cause", "options"),
    [
        ("{left},{right},{d},{s}", "img1,img2,accepted,distance\n", "'accepted' looks like a system's own", None),
        ("{s},{d}", "score,is_match\n", "as a system's own decision would.*--label-column", None),
        ("{s},{y},{d}", "score,label,truth\n", "could each be the label.*--label-column", {"label_column": ["label"]}),
        ("{d} {y} {s}", "", "column 1 and column 2 could each be the label", {"label_column": ["2"]}),
        ("{s},{a},{b}", "score,gate,badge\n", "--subject-column", {"subject_column": ["gate", "badge"]}),
        ("{left} {right} {s}", "", "--key", None),
        ("{y} {s} {s}1", "", "choose from 2, 3 with --column", None),
        ("{y} {left} {right}", "", "has no scores", None),
        ("{a},{b}", "reference_subject,probe_subject\n", "has no scores", None),
        ("Ann_{a}_Lee\t{n}\t4", "10\t300\n", "has no scores", None),
    ],
)
def test_two_readings_are_refused_with_the_option_that_settles_them(tmp_path, row, header, cause, options):
    with pytest.raises(InvalidInputError, match=cause):
        read(path := write(tmp_path, row, header))
    assert not options or read(path, options=options)[0] == EXPECTED


def test_a_label_that_is_a_threshold_on_the_score_is_warned_of(tmp_path):
    assert "own decision" in read(write(tmp_path, "{d} {s}"))[2].warnings[0]
    assert not read(write(tmp_path, "{y} {s}"))[2].warnings


def test_words_of_labels_are_not_a_header(tmp_path):
    trials = [trial | {"word": "same_person" if trial["y"] else "different_person"} for trial in TRIALS]
    assert read(write(tmp_path, "{word},{s}", trials=trials))[0] == EXPECTED


@pytest.mark.parametrize("row", ["{left} {right} {y} {s}", "u{a}-{n} u{b}-{other} {y} {s}"])
def test_samples_compared_with_themselves_do_not_make_samples_subjects(tmp_path, row):
    own = [
        trial | {"right": trial["left"], "b": trial["a"], "other": trial["n"], "y": 1, "s": 1.0} for trial in TRIALS[:7]
    ]
    found, file, _ = read(write(tmp_path, row, trials=[trial | {"other": "x"} for trial in TRIALS] + own))
    assert (found, file.columns["score"].mated.subjects) == ((sorted(EXPECTED[0] + [1.0] * 7), EXPECTED[1]), None)


def test_spoofs_are_counted_apart(tmp_path):
    spoofs = [trial | {"word": "spoof"} for trial in TRIALS[:150]]
    found, file, reading = read(write(tmp_path, "LA_{a} A0{b} {word} {s}", trials=spoofs + TRIALS))
    assert (found, file.attacks, "150 rows are spoofs" in reading.warnings[-1]) == (EXPECTED, 150, True)


@pytest.mark.parametrize(
    ("scores", "key"),
    [
        (("{left} {right} {s}", ""), ("{left} {right} {word}", "")),
        (("{s} {left} {right}", ""), ("{y} {left} {right}", "")),
        (("u{n} u{other} {s}", ""), ("u{other} u{n} {y}", "")),
        (("{right} {s}", ""), ("spk{a} {right} - {word}", "")),
        (
            ("{left}\t{right}\ta\t{s}", "modelid\tsegmentid\tside\tLLR\n"),
            ("{right},{left},{word}", "segmentid,modelid,targettype\n"),
        ),
    ],
)
def test_a_key_is_matched_by_ids_in_any_order(tmp_path, scores, key):
    assert read(write(tmp_path, *scores), key=write(tmp_path, *key, "key.txt", TRIALS[::-1]))[0] == EXPECTED


def test_a_key_without_ids_is_matched_in_order_and_must_be_as_long(tmp_path):
    scores = write(tmp_path, "{s}")
    assert read(scores, key=write(tmp_path, "{y} {left} {right}", name="key.txt"))[0] == EXPECTED
    with pytest.raises(InvalidInputError, match=r"200 scores and .* has 199 labels"):
        read(scores, key=write(tmp_path, "{y}", name="key.txt", trials=TRIALS[1:]))


def test_what_only_the_scores_or_only_the_key_has_is_counted(tmp_path):
    scores = write(tmp_path, "{left} {right} {s}", trials=TRIALS[3:])
    with pytest.warns(UserWarning, match="left out") as warned:
        file = read_scores(scores, key=write(tmp_path, "{left} {right} {y}", name="key.txt", trials=TRIALS[:-5]))
    assert [str(each.message).split(": ")[1][:8] for each in warned] == ["3 trials", "5 scores"]
    assert file.columns["score"].mated.scores.tolist() == SCORES[3:-5][SAME[3:-5]].tolist()


def test_a_key_that_contradicts_itself(tmp_path):
    key = write(tmp_path, "{left} {right} {y}", name="key.txt", trials=[*TRIALS, TRIALS[1], TRIALS[0] | {"y": 0}])
    with pytest.raises(InvalidInputError, match=r"row 202.*says something else"):
        read(write(tmp_path, "{left} {right} {s}"), key=key)


def test_groups_come_from_the_scores_or_the_key(tmp_path):
    key = write(tmp_path, "{left},{word},g{b}", "trial,label,Site\n", "key.csv", TRIALS[::-1])
    for file in (
        read(write(tmp_path, "{left},{s}", "trial,score\n"), key=key, by="site")[1],
        read(write(tmp_path, "{y},{s},g{b}", "label,score,Site\n"), by="site")[1],
        read(write(tmp_path, "{left},{s},g{b}", "trial,score,site\n"), key=key, by="site")[1],
        read(write(tmp_path, "g{a},g{b},{s}", "reference,probe,score\n"), by="probe")[1],
    ):
        assert file.groups[1].to_list() == [f"g{each}" for each in SECOND[~SAME]]


def write_matrix(path, rows, columns, scores, corner="", separator=","):
    lines = [[corner, *columns], *([name, *values] for name, values in zip(rows, scores.tolist(), strict=True))]
    path.write_text("\n".join(separator.join(map(str, line)).replace("nan", "") for line in lines))
    return path


@pytest.mark.parametrize(("corner", "separator", "name"), [("", ",", "n{}"), ("probe", ";", "10{}"), ("", " ", "n{}")])
def test_a_matrix_of_probes_against_a_gallery(tmp_path, corner, separator, name):
    probes, gallery, scores = FIRST[:30], np.arange(12), RNG.normal(size=(30, 12)).round(4)
    path = write_matrix(
        tmp_path / "m.csv", map(name.format, probes), map(name.format, gallery), scores, corner, separator
    )
    same = probes[:, None] == gallery
    assert read(path)[0] == (sorted(scores[same]), sorted(scores[~same]))


@pytest.mark.parametrize("half", [False, True])
def test_a_matrix_of_all_against_all_counts_each_pair_once(tmp_path, half):
    people, vectors = np.repeat(["ann", "bo", "cy", "di"], 3), RNG.normal(size=(12, 5))
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2).round(4)
    upper, same = np.triu(np.ones((12, 12), bool), 1), people[:, None] == people
    path = write_matrix(tmp_path / "m.csv", people, people, np.where(upper & half, np.nan, distances))
    assert read(path)[0] == (sorted(distances[upper & same]), sorted(distances[upper & ~same]))


def test_samples_compared_with_themselves_are_left_out_of_a_matrix_that_is_not_symmetric(tmp_path):
    people, scores = np.repeat(["ann", "bo", "cy"], 3), RNG.uniform(0, 0.9, (9, 9)).round(4)
    own, same = np.eye(9, dtype=bool), people[:, None] == people
    path = write_matrix(tmp_path / "m.csv", people, np.char.upper(people[::-1]), np.where(own, 1, scores)[:, ::-1])
    assert read(path)[0] == (sorted(scores[same & ~own]), sorted(scores[~same]))


@pytest.mark.parametrize("scale", [1, 100_000])
def test_rows_of_many_scores(tmp_path, scale):
    sides = [(np.array(side) * scale).round(5).tolist() for side in EXPECTED]
    for name, side, width in zip("ab", sides, (3, 11), strict=True):
        cells = [f"{score:g}" for score in RNG.permutation(side)]
        (tmp_path / name).write_text("\n".join(" ".join(cells[at : at + width]) for at in range(0, len(cells), width)))
    assert read(tmp_path / "a", tmp_path / "b", reader=read_two)[0] == tuple(sides)


def test_equally_few_columns_of_scores_are_refused_until_they_are_named(tmp_path):
    paths = [write(tmp_path, "{s} 0.5", name=name) for name in "ab"]
    with pytest.raises(InvalidInputError, match="FIRST:LAST"):
        read(*paths, reader=read_two)
    assert [len(read(*paths, [columns], reader=read_two)[0][0]) for columns in ("1", "1:2")] == [200, 400]


@pytest.mark.parametrize("draw", [lambda: RNG.poisson(20, 9000), lambda: RNG.geometric(0.3, 9000) - 1])
def test_the_counts_of_a_histogram_are_warned_of_and_scores_are_not(tmp_path, draw):
    scores = draw()
    np.savetxt(tmp_path / "mated", scores[:300] + 30, "%d")
    for values, warned in (
        (np.bincount(scores), True),
        (scores, False),
        (np.sort(scores)[::-1], False),
        (scores[:40], False),
    ):
        np.savetxt(tmp_path / "other", values, "%d")
        assert ("histogram" in str(read(tmp_path / "mated", tmp_path / "other", reader=read_two)[2].warnings)) == warned


def test_json_matlab_and_arrays_of_any_shape(tmp_path):
    records = [
        {"verified": t["d"], "distance": t["s"], "facial_areas": {"img1": {"x": 1}}, "actual": t["y"]} for t in TRIALS
    ]
    (tmp_path / "a.json").write_text(json.dumps({"model": "mine", "results": records}))
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "c.json").write_text(json.dumps({"genuine": EXPECTED[0], "impostor": EXPECTED[1]}))
    (tmp_path / "d.json").write_text(json.dumps({"labels": SAME.tolist(), "scores": SCORES.tolist(), "model": "mine"}))
    scipy.io.savemat(tmp_path / "e.mat", {"genuine_scores": SCORES[SAME], "impostor_scores": SCORES[~SAME, None]})
    np.savez(tmp_path / "f.npz", scores=SCORES.reshape(10, 20), labels=SAME.reshape(10, 20))
    pl.DataFrame(records).write_parquet(tmp_path / "g.parquet")
    assert [read(path)[0] == EXPECTED for path in sorted(tmp_path.iterdir())] == [True] * 7


def write_book(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name.replace("_", " "))
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": [sheet.name, 1, 0, 5, 0]})
        book.add_chartsheet("Chart").set_chart(chart)
    return path


def test_a_workbook_keeps_small_numbers_and_says_nothing_of_its_chart(tmp_path, capfd):
    path = write_book(tmp_path / "a.xlsx", Data=[("label", "score"), *((t["y"], t["s"] * 1e-14) for t in TRIALS)])
    found, _, reading = read(path)
    assert np.concatenate(found) * 1e14 == pytest.approx(np.concatenate(EXPECTED), rel=1e-12)
    assert (reading.warnings, capfd.readouterr()) == ([], ("", ""))


@pytest.mark.parametrize("tall", [False, True])
def test_a_cell_that_is_merged_over_rows_holds_for_each_that_has_data(tmp_path, tall):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet, top, height = book.add_worksheet(), 3, 1 + tall
        sheet.merge_range("A1:B2", "Trials of March")
        sheet.write_row(2, 0, ["label", "score"])
        for label, scores in zip((1, 0), EXPECTED, strict=True):
            sheet.merge_range(top, 0, top + height * len(scores) - 1, 0, label)
            for score in scores:
                sheet.merge_range(top, 1, top + 1, 1, score) if tall else sheet.write(top, 1, score)
                top += height
        sheet.merge_range("H1:H9000", "")
    assert read(tmp_path / "a.xlsx")[0] == EXPECTED


def test_a_workbook_with_a_sheet_for_each_kind(tmp_path):
    mated, non_mated = ([["Score"], *zip(side)] for side in EXPECTED)
    assert read(write_book(tmp_path / "a.xlsx", Impostor_scores=non_mated, Genuine=mated))[0] == EXPECTED


def test_a_workbook_with_two_sets_of_scores_is_refused_until_one_is_chosen(tmp_path):
    rows = [("label", "score"), *((t["y"], t["s"]) for t in TRIALS)]
    path = write_book(tmp_path / "a.xlsx", Dev=rows + rows[1:], Eval=rows)
    with pytest.raises(InvalidInputError, match="'Dev' and 'Eval' each hold data; choose one with --sheet"):
        read(path)
    assert read(path, options={"sheet": ["eval"]})[0] == EXPECTED


def test_a_stray_cell_far_out_is_refused_before_the_sheet_is_loaded(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["label", "score"])
        sheet.write("ZZ20000", 1)
    with pytest.raises(InvalidInputError, match="column ZZ and row 20,000"):
        read(tmp_path / "a.xlsx")
