"""The comparisons page says what its examples measure."""

import runpy
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from docs.generators.pictures import COMPARISONS, GALLERY, ROOT, table_under


@cache
def measured(name):
    return runpy.run_path(ROOT / f"examples/comparisons/{name}.py")["measure"]()


@pytest.mark.parametrize("name", [path.stem for path in COMPARISONS])
def test_the_comparisons_page_has_what_the_examples_measure(name):
    table = table_under(name).search((ROOT / "docs/comparisons.md").read_text("utf-8"))[0]
    header, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
    assert header[1:] == list(measured(name).columns)
    assert [row[0] for row in rows] == list(measured(name).index)
    assert_allclose(np.array(rows)[:, 1:].astype(float), measured(name), rtol=0.03)


@pytest.mark.parametrize("path", [*COMPARISONS, GALLERY], ids=lambda path: path.stem)
def test_pictures(path):
    plt.switch_backend("agg")
    figure = runpy.run_path(path)["draw"]()
    assert len(figure.axes) > 1
    assert all(ax.has_data() for ax in figure.axes)
    plt.close(figure)


def test_what_is_said_of_histograms_and_kernel_densities():
    histogram, scott, plug_in = measured("histogram_and_kde").T.to_numpy()
    assert (np.diff(histogram / plug_in, prepend=4) > 0).all()
    assert (scott > histogram).all()


def test_what_is_said_of_discriminants():
    errors = measured("lda_and_qda")
    assert list(errors.index[errors["QDA"] < errors["LDA"]]) == ["Two covariances, 2,000 rows"]


def test_what_is_said_of_lines_and_processes():
    # Rows are straight and then wavy, each within and then beyond the data.
    line, process, line_covers, process_covers = measured("line_and_process").T.to_numpy()
    assert process[0] < 1.5 * line[0] and process[2] < line[2] / 3
    assert_allclose([*process_covers[::2], *line_covers[:2]], 0.9, atol=0.05)
    assert (process[1::2] > 3 * line[1::2]).all()
    assert max(*process_covers[1::2], *line_covers[2:]) < 0.75


def test_what_is_said_of_logistic_regression_and_lda():
    few, many, *far = measured("logistic_and_lda").eval("LDA - Logistic")
    assert -0.01 < few < -0.002 and abs(many) < 0.001 and min(far) > 0.04


def test_what_is_said_of_support_vector_machines():
    logistic, linear, kernel, _ = measured("logistic_and_svms").T.to_numpy()
    assert_allclose(logistic, linear, atol=0.005)
    assert 0.005 < kernel[0] - logistic[0] < 0.015 and kernel[1] < linear[1] / 2


def test_what_is_said_of_the_rules_of_descent():
    fixed, automatic = (row for _, row in measured("descent_rules").iterrows())
    scaling = ["RMSprop", "Adam"]
    assert 20 * fixed[scaling].max() < fixed.drop(scaling).min()
    assert 0 < automatic.min() < automatic.max() < 2e-5
