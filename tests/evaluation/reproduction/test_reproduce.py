import json
import re

import numpy as np
import polars as pl
import pytest

from tests.deployments import run_cli
from veilmatch import InvalidInputError
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.reproduction.stand_ins import QUICK, Given, StandIns


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reproduce")
    people = synthesise(45, seed=4, samples=3, dimension=32, correlation=0.95)
    names = np.char.replace(people.subjects, "synthetic-", "=1+")
    np.savez(folder / "<script>.npz", embeddings=people.vectors, subjects=names)
    done = run_cli("reproduce", folder / "<script>.npz", "--quick", "--json", "--out", folder)
    assert done.returncode == 0, done.stderr
    return {(each["paper"], each["item"]): each for each in json.loads(done.stdout)["items"]}, folder


def rows(item):
    return next(iter(item["tables"].values()))


def test_every_table_and_figure_is_there_and_every_difference_has_its_reason(run):
    tables, figures = ["II", "V", "VI", "VII", "VIII"], [("linkability", 5), ("groups", 4)]
    assert set(run[0]) == {
        *(("linkability", f"Table {number}") for number in tables),
        *((paper, f"Figure {number + 1}") for paper, count in figures for number in range(count)),
    }
    page = (run[1] / "report.html").read_text().replace("&#39;", "'")
    for item in run[0].values():
        assert item["statements"]
        assert all(each["holds"] or each["why_not"] in page for each in item["statements"])


def test_table_ii_against_closed_forms(run):
    from scipy.stats import norm

    found = rows(run[0]["linkability", "Table II"])
    exact = [np.log2(2 * norm.cdf(gap)) for gap in (0.1, 0.5, 1, 1.5)]
    assert [each["exact"] for each in found[::4]] == pytest.approx(exact, abs=1e-6)
    assert [each["exact"] for each in found[5:8]] == pytest.approx([0.0067, 0.2935, 0.8363], abs=5e-5)
    for each in found:
        assert -1e-4 < each["exact"] - each["printed"] < 0.008
        assert each["estimated"] == pytest.approx(each["exact"], abs=0.01)


def test_the_papers_misprints_are_found_and_its_theory_holds(run):
    def held(*item):
        return [each["holds"] for each in run[0][item]["statements"]]

    assert held("linkability", "Figure 1") == [True]
    assert held("linkability", "Figure 3") == held("groups", "Figure 1") == [True, False]
    assert held("groups", "Figure 2") == [True, False, True, False]
    assert "0.954" in run[0]["groups", "Figure 2"]["statements"][0]["here"]


def test_a_statement_that_a_wide_interval_cannot_test_neither_holds_nor_fails(run):
    unlinkable, values, ranking = run[0]["linkability", "Table V"]["statements"]
    assert [(each["holds"], each["verdict"]) for each in (unlinkable, values, ranking)] == [(None, "cannot tell")] * 3


def test_one_key_a_subject_links_and_one_a_sample_does_not(run):
    assert min(rows(run[0]["linkability", name])[0]["linkability"]["value"] for name in ("Figure 4", "Figure 5")) > 0.9
    for each in rows(run[0]["linkability", "Table VI"]):
        assert each["linkability"]["lower"] == 0 < each["shuffled"]
    dense = run[0]["groups", "Figure 3"]["tables"]["Members missed, for CFP"][0]
    assert dense["n = 4"]["upper"] < dense["n = 64"]["lower"]


def test_each_item_says_what_stood_in(run):
    assert re.match(
        r"For ArcFace on MOBIO: <script>.npz .* UTFVP: a synthetic", run[0]["linkability", "Table VII"]["data"]
    )
    assert "<script>.npz has too few people" in run[0]["groups", "Figure 3"]["data"]


def test_users_text_stays_text(run):
    assert "<script" not in (run[1] / "report.html").read_text()
    assert pl.read_csv(run[1] / "linkability-table-v-biohash.csv")["probe_subject"].str.starts_with("'=1+").all()


def test_a_file_that_is_too_small_is_named_before_any_work():
    with pytest.raises(InvalidInputError, match=r"few\.npz: an evaluation needs"):
        StandIns([], Given("few.npz", synthesise(6, 0)), None, QUICK, 0)
