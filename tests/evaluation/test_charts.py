import numpy as np
import pytest

from veilmatch.evaluation.measures import det
from veilmatch.evaluation.reports import charts


@pytest.mark.parametrize("count", [20, 5000])
def test_a_det_chart_says_why_a_curve_is_missing(count):
    low = np.linspace(0, 1, count)
    curves = {"apart": det(low + 2, low), "touching": det(low + 1, low), "constant": det(low * 0, low * 0)}
    svg = charts.det("DET curves", curves).svg.decode()
    assert "apart (no overlap)" in svg
    assert svg.count("no overlap") == 1
