import json

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from tests.deployments import run_cli
from veilmatch import InvalidInputError
from veilmatch.evaluation.readers.score_files import read_scores, read_two
from veilmatch.evaluation.reports.measure import measure_report

PAIRS = [("ann", "ann", 0.9), ("ann", "bo", 0.25), ("bo", "bo", 0.75), ("bo", "cy", -0.5), ("cy", "ann", 0.125)]
MATED, NON_MATED = [0.9, 0.75], [0.25, -0.5, 0.125]


def text(row, header="", yes="1", no="0"):
    return header + "".join(row.format(a=a, b=b, s=s, label=yes if a == b else no) + "\n" for a, b, s in PAIRS)


def values(file):
    (scores,) = file.columns.values()
    return scores.mated.scores.tolist(), scores.non_mated.scores.tolist()


def figures(file, distance=None):
    return json.loads(measure_report(file, distance, 1, [], 0).as_json())


LABELLED = {
    "label score": text("{label} {s}", no="-1"),
    "aligned": text("  {label}    {s} "),
    "score first": text("{s},{label}"),
    "words": text("{label}\t{s}", yes="Genuine", no="IMPOSTOR"),
    "header": text("{label},{s},x", "Mated,Similarity score,note\n", "TRUE", "FALSE"),
    "spreadsheet": text("{label};{s}", "Door trial\n\nLabel;Score\n", "yes", "no").replace(".", ",") + ";\n",
    "unknown names": text("{label},{s}", "outcome,value\n", "mated", "non-mated"),
    "side by side": "genuine,impostor\n0.9,0.25\n0.75,-0.5\n,0.125\n",
}
WITH_SUBJECTS = {
    "bob 4": text("{a} {b} x {s}"),
    "bob 5": text("{a} m {b} x {s}"),
    "bob csv": text("k,{b},{a},{s}", "probe_key,probe_subject_id,bio_ref_subject_id,score\n"),
    "old bob csv": text("{b},{a},{s}", "probe_reference_id,bio_ref_reference_id,score\n"),
    "numbered": text("{a};{b};{s}", "Subject 1;Subject 2;Cosine\n"),
    "with a decision": text("7,{b},{a},{s},1", "probe_id,probe_subject,reference_subject,score,match\n"),
}


@pytest.mark.parametrize("form", LABELLED | WITH_SUBJECTS)
def test_every_layout_gives_the_same_scores(tmp_path, form):
    (tmp_path / "scores").write_text((LABELLED | WITH_SUBJECTS)[form])
    file = read_scores(tmp_path / "scores")
    assert (values(file), file.failures) == ((MATED, NON_MATED), (0, 0))
    assert figures(file)["by_subject"] == (form in WITH_SUBJECTS)


def test_numpy_parquet_and_spreadsheet_files(tmp_path):
    rows = np.array([(a == b, s) for a, b, s in PAIRS])
    np.save(tmp_path / "a.npy", rows)
    np.savez(tmp_path / "b.npz", genuine=MATED, impostor=NON_MATED)
    np.savez(tmp_path / "c.npz", labels=rows[:, 0] > 0, scores=rows[:, 1])
    pl.DataFrame({"mated": rows[:, 0] > 0, "score": rows[:, 1]}).write_parquet(tmp_path / "d.parquet")
    with xlsxwriter.Workbook(tmp_path / "e.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["Door trial"], [], ["Label", "Score"], *rows.tolist()]):
            sheet.write_row(number + 1, 1, row)
    assert [values(read_scores(path)) for path in sorted(tmp_path.iterdir())] == [(MATED, NON_MATED)] * 5


def test_a_workbook_with_a_cover(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "trial.xlsx") as book:
        book.add_worksheet("Read me").write_row(0, 0, ["Door trial", 2025])
        book.add_worksheet("Empty")
        sheet = book.add_worksheet("Scores")
        for number, row in enumerate([("Label", "Score"), *((int(a == b), s) for a, b, s in PAIRS)]):
            sheet.write_row(number, 0, row)
    with pytest.warns(UserWarning, match="'Scores' was read, and not 'Read me'$"):
        assert values(read_scores(tmp_path / "trial.xlsx")) == (MATED, NON_MATED)


@pytest.mark.parametrize(
    "content",
    [
        "0.9\n0.75",
        "score\n0.9\n\n0.75\n",
        "0,9\r\n0,75\r\n",
        "Score\n0,9\n0,75",
        "a b 0.9\nc d 0.75",
        ",0\n0,0.9\n1,0.75",
        "0.9, 0.75",
    ],
)
def test_one_class_a_file(tmp_path, content):
    (tmp_path / "mated.txt").write_text(content)
    np.save(tmp_path / "non-mated.npy", NON_MATED)
    assert values(read_two(tmp_path / "mated.txt", tmp_path / "non-mated.npy")) == (MATED, NON_MATED)


def test_rows_without_a_score_are_counted(tmp_path):
    (tmp_path / "s.csv").write_text("label,score\n1,nan\n0,\n0,n/a\n0,-inf\n" + text("{label},{s}"))
    file = read_scores(tmp_path / "s.csv")
    assert (values(file), file.failures) == ((MATED, NON_MATED), (1, 3))
    assert "4 rows have no score" in " ".join(figures(file)["notes"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (text("{s}"), "does not say which scores are mated"),
        (text("{label},{s}", "label,score\n", no="2"), "row 3, column 'label': '2' is not a label"),
        (text("1,{s}"), "no non-mated scores"),
        (text("{label},{s},{s}", "label,score_a,score_b\n"), "choose from score_a, score_b with --column"),
        (text("{label},{s}").replace("0.75", "oops"), "row 3.*'oops' is not a plain number"),
    ],
)
def test_an_unclear_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "s.csv").write_text(content)
    with pytest.raises(InvalidInputError, match=cause):
        read_scores(tmp_path / "s.csv")


@pytest.mark.thorough
def test_the_command_with_distances_and_several_columns(tmp_path, rng):
    mated = np.arange(2000) < 1000
    pl.DataFrame({"label": mated, "=gap": rng.normal(4 - 2 * mated), "noise": rng.normal(size=2000)}).write_csv(
        tmp_path / "s.csv"
    )
    done = run_cli(
        "measure", tmp_path / "s.csv", "--column", "gap", "--column", "Noise", "--json", "--out", tmp_path / "out"
    )
    found = json.loads(done.stdout)
    assert (found["mated"], found["non_mated"], found["verdict"]) == (1000, 1000, "linkable")
    assert (found["eer"], found["joint"]["value"]) == pytest.approx((0.159, 0.75), abs=0.04)
    assert found["eer_threshold"] == pytest.approx(3, abs=0.15)
    assert [column["distance"] for column in found["columns"]] == [True, False]
    assert "looks like a distance" in found["notes"][0]
    out = tmp_path / "out"
    charts = set(out.glob("chart-*.svg"))
    assert len(charts) == (out / "report.html").read_text().count("<img") > 0
    assert {path.name for path in set(out.iterdir()) - charts} == {"report.html", "report.json", "scores.csv"}
    insisted = figures(read_scores(tmp_path / "s.csv", ["gap"]), distance=False)
    assert (insisted["eer"] > 0.8, "looks like a distance" in insisted["notes"][0]) == (True, True)


@pytest.mark.parametrize(
    ("name", "counts", "failures", "eer"),
    [
        ("pyeer/exp1", (2793, 4950), 0, 0.080862),
        ("pyeer/exp2", (180, 3619), 0, 0.044190),
        ("pyeer/exp3", (2786, 66633), 0, 0.114169),
        ("bob_measure/dev-1.txt", (451, 495), 54, 0.061345),
        ("bob_measure/test-1.txt", (473, 479), 48, 0.060927),
        ("bob_bio_base/dev-4col.txt", (390, 520), 0, 0.066987),
        ("bob_bio_base/dev-5col.txt", (390, 520), 0, 0.066987),
        ("bob_bio_base/test-4col.txt", (390, 520), 0, 0.042949),
        ("bob_bio_base/scores-nonorm-dev", (100, 1900), 0, 0.16),
        ("bob_bio_base/scores-nonorm-fivecol-dev", (100, 1900), 0, 0.16),
    ],
)
def test_the_peers_files_give_pyeers_eer(real_data, name, counts, failures, eer):
    path = real_data / "scores" / name
    two = [path.with_name(f"{path.name}_{side}.txt") for side in ("true", "false")]
    found = figures(read_two(*two) if name.startswith("pyeer") else read_scores(path))
    assert ((found["mated"], found["non_mated"]), sum(found["failures"].values())) == (counts, failures)
    assert found["eer"] == pytest.approx(eer, abs=0.004)
