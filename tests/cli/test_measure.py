"""`measure`, and how every command states what it read."""

import json
import sys

import numpy as np
import polars as pl
import pytest

from tests.promises.interface import commands
from veilmatch.cli.app import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, and gives its JSON, or else its output and its notices."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["veilmatch", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return json.loads(out) if "--json" in line else (out, err)

    return run


@pytest.fixture
def trials(tmp_path, rng):
    """The site 'far' is the harder one, and 'rare' has five pairs."""
    site = np.repeat(["near", "far", "rare"], [600, 595, 5])
    mated = np.arange(1200) % 3 == 0
    score = rng.normal(np.where(site == "far", 1, 3) * mated).round(2)
    frame = pl.DataFrame({"truth": mated, "score": score, "gap": -score, "site": site, "match": score > 1})
    frame.write_csv(tmp_path / "s.csv")
    return frame


def counted_rates(frame, threshold):
    return [(frame.filter(pl.col("truth") == kind)["score"] >= threshold).mean() for kind in (False, True)]


@pytest.mark.parametrize("options", ["--threshold 0.75", "--column gap --threshold -0.75"])
def test_rates_at_a_threshold_and_by_group(cli, trials, options):
    found = cli(f"measure s.csv {options} --by Site --json")
    far, near, rare = found["groups"]
    for point, rows in (
        (found["at_threshold"], trials),
        (far, trials.filter(site="far")),
        (near, trials.filter(site="near")),
    ):
        assert [point["fmr"], 1 - point["fnmr"]] == pytest.approx(counted_rates(rows, 0.75))
        assert point["fnmr_interval"][0] < point["fnmr"] < point["fnmr_interval"][1]
    assert near["eer_interval"][1] < found["eer"] < far["eer_interval"][0]
    assert (rare["mated"], rare["non_mated"], rare["eer"], rare["fmr"], rare["fnmr"]) == (1, 4, None, None, None)


def test_a_printed_threshold_gives_the_rates_that_were_printed(cli, trials):
    row = next(line for line in cli("measure s.csv")[0].splitlines() if "FMR ≤ 1%" in line).split()
    (target,) = cli("measure s.csv --json")["fnmr_at_fmr"]
    again = cli(f"measure s.csv --threshold {row[4]} --json")["at_threshold"]
    assert (len(row[4]) < 7, again["fmr"], again["fnmr"]) == (True, target["fmr"], target["fnmr"])


def test_no_rate_is_given_that_the_scores_cannot_support(cli, trials):
    found = cli("measure s.csv --fmr 0.00375 --fmr 0.003 --json")
    assert [point["fnmr"] is None for point in found["fnmr_at_fmr"]] == [False, True]
    assert "that takes 1,000 non-mated scores, and there are 800" in found["notes"][0]
    trials.head(12).write_csv("few.csv")
    out = cli("measure few.csv --threshold 1")[0]
    assert ("too few scores" in out, "%)" in out) == (True, False)


def test_pairs_without_a_score_enter_far_and_frr_but_not_fmr_and_fnmr(cli, trials):
    trials.with_columns(score=pl.when(pl.int_range(1200) >= 300).then("score")).write_csv("s.csv")
    point = cli("measure s.csv --threshold 1 --json")["at_threshold"]
    fmr, passed = counted_rates(trials[300:], 1)
    assert [point[key] for key in ("fmr", "far", "frr")] == pytest.approx([fmr, 0.75 * fmr, 1 - 0.75 * passed])


def test_what_was_read_is_on_the_terminal_in_the_json_and_in_the_report(cli, trials, tmp_path):
    (tmp_path / "s.csv").write_text("Essai <b>à</b> Paris\n" + trials.write_csv(), "cp1252")
    notices = cli("measure s.csv --out report")[1]
    assert "mated: 400; non-mated: 800; score column: score; label column: truth; left-out columns: gap," in notices
    (reading,) = json.loads((tmp_path / "report/report.json").read_text())["read"]
    assert reading["columns"] == {"score": ["score"], "label": ["truth"], "left_out": ["gap", "site", "match"]}
    assert (reading["encoding"], len(reading["warnings"])) == ("windows-1252", 1)
    page = (tmp_path / "report/report.html").read_text()
    assert all(words in page for words in ("What was read", ">truth<", "windows-1252 was assumed", "&lt;b&gt;"))


def test_enrolling_states_what_it_read_and_takes_the_options(cli, deployment, name, tmp_path, monkeypatch):
    monkeypatch.setenv("VEILMATCH_PROFILE", str(deployment.profile))
    (tmp_path / "a.csv").write_text("id,name,e0,e1\n1,Łucja,0.5,0.1\n2,Łucja,0.1,0.5\n", "cp1250")
    cli(f"collection create {name} --scheme biohash --dimension 2 --threshold 0.3 --force")
    assert "--subject-column" in cli(f"enroll {name} --from a.csv --json", status=2)["error"]
    done = cli(f"enroll {name} --from a.csv --subject-column id --encoding cp1250 --json")
    assert (done["subjects"], done["read"][0]["columns"]["subject"], done["read"][0]["warnings"]) == (2, ["id"], [])
    assert "subjects: 1; " in cli(f"enroll {name} --from a.csv --subject-column name --encoding cp1250")[1]
    shown = cli(f"collection show {name} --json")
    assert (sorted(shown["subjects"]), "read" in shown) == (["1", "2", "Łucja"], False)


def test_every_command_that_reads_samples_has_the_same_options():
    for path, command in commands():
        options = {name for each in command.params for name in each.opts}
        if options & {"--labels", "--model-dir"} and path.split()[-1] not in (
            "gateway",
            "console",
        ):  # They read no files.
            assert options >= {"--subject-column", "--embedding-column", "--sheet", "--encoding"}, path
