"""`y ~ multi_normal(mu, C)` against scipy's density and the formulas of generalised least squares."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import thetahat as th
from thetahat.cli import main

LINE = "y ~ multi_normal(a + b*x, C)"
X = np.linspace(0, 4, 24)
C = 0.2 * np.exp(-np.abs(X - X[:, None])) + np.diag(0.05 + 0.02 * X)
TABLE = pd.DataFrame({"x": X, "y": 1 + 2 * X + np.linalg.cholesky(C) @ np.random.default_rng(0).standard_normal(24)})


def least_squares(table, matrix):
    """The estimates, their covariance and χ²."""
    design, y = np.column_stack([np.ones(len(table)), table.x]), table.y.to_numpy()
    covariance = np.linalg.inv(design.T @ np.linalg.solve(matrix, design))
    estimate = covariance @ design.T @ np.linalg.solve(matrix, y)
    residuals = y - design @ estimate
    return estimate, covariance, residuals @ np.linalg.solve(matrix, residuals)


def test_a_line_is_generalised_least_squares():
    fit = th.fit(LINE, TABLE, matrices={"C": C})
    (a, b), covariance, chi_square = least_squares(TABLE, C)
    assert fit.estimate == pytest.approx({"a": a, "b": b})
    assert fit.cov == pytest.approx(covariance)
    assert fit.loglik == pytest.approx(stats.multivariate_normal(a + b * X, C).logpdf(TABLE.y))
    assert (fit.chi_square.statistic, fit.chi_square.df) == pytest.approx((chi_square, 22))
    assert "22 degrees of freedom" in str(fit)
    assert tuple(fit.interval("b")) == pytest.approx(stats.norm(b, covariance[1, 1] ** 0.5).interval(0.95), abs=1e-3)


def test_empty_cells_are_marginalised_and_the_matrix_is_saved(tmp_path):
    kept = np.arange(24) % 5 != 0
    fit = th.fit(LINE, TABLE.assign(y=TABLE.y.where(kept)), matrices={"C": C})
    estimate, covariance, _ = least_squares(TABLE[kept], C[np.ix_(kept, kept)])
    fit.save(tmp_path / "fit.json")
    for each in (fit, th.load(tmp_path / "fit.json")):
        assert list(each.estimate.values()) == pytest.approx(estimate)
        assert np.linalg.inv(each.optimum.information)[1, 1] == pytest.approx(covariance[1, 1])


def test_each_group_gets_its_own_part_of_the_matrix():
    table = TABLE.assign(g=np.arange(24) % 2)
    fits = th.fit_each(LINE, table, "g", matrices={"C": C})
    assert list(fits["1"].estimate.values()) == pytest.approx(least_squares(table[1::2], C[1::2, 1::2])[0])


def test_a_matrix_may_be_for_one_of_several_tables():
    other = pd.DataFrame({"x": [0.0, 2.0, 5.0], "z": [1.2, 4.7, 11.4]})
    fit = th.fit(f"{LINE}; z ~ normal(a + b*x, 0.3)", [other, TABLE], matrices={"C": C})
    both = pd.concat([TABLE, other.rename(columns={"z": "y"})])
    estimate, covariance, chi_square = least_squares(both, linalg.block_diag(C, 0.09 * np.eye(3)))
    assert list(fit.estimate.values()) == pytest.approx(estimate)
    assert (fit.chi_square.statistic, fit.findings) == (pytest.approx(chi_square), ())
    assert fit.standard_errors("bootstrap", reps=400)["b"] == pytest.approx(covariance[1, 1] ** 0.5, rel=0.15)
    with pytest.raises(th.DataError, match="size of another table"):
        th.fit(f"{LINE}; z ~ normal(a + b*x, 0.3)", [other, TABLE], matrices={"C": np.eye(3)})


def test_held_out_rows_are_scored_given_the_others():
    tested = np.arange(24) % 3 == 0
    choice = th.compare([LINE], TABLE.assign(test=tested * 1), "holdout", holdout="test", matrices={"C": C})
    (a, b), _, _ = least_squares(TABLE[~tested], C[np.ix_(~tested, ~tested)])
    residuals = (TABLE.y - a - b * X).to_numpy()
    both = stats.multivariate_normal(cov=C).logpdf(residuals)
    training = stats.multivariate_normal(cov=C[np.ix_(~tested, ~tested)]).logpdf(residuals[~tested])
    assert choice.scores[LINE] == pytest.approx(2 * (training - both))


def test_leave_one_out_conditions_on_the_other_rows():
    post = th.posterior(LINE, TABLE, prior="flat", draws=200, matrices={"C": C})
    residuals = (TABLE.y - post.draws["a"][0, 0] - post.draws["b"][0, 0] * X).to_numpy()
    others = stats.multivariate_normal(cov=C[1:, 1:]).logpdf(residuals[1:])
    assert post.pointwise()[0, 0] == pytest.approx(stats.multivariate_normal(cov=C).logpdf(residuals) - others)


def test_a_wave_needs_no_start():
    x = np.linspace(0, 30, 80)
    matrix = linalg.toeplitz(0.3 * 0.8 ** np.arange(80)) + 25
    y = 2 * np.sin(3.7 * x + 1) + np.linalg.cholesky(matrix) @ np.random.default_rng(1).standard_normal(80)
    fit = th.fit("y ~ multi_normal(m + a*sin(w*x + p), C); 0 < w < 8", {"x": x, "y": y}, matrices={"C": matrix})
    assert fit.ok
    assert fit.estimate["w"] == pytest.approx(3.7, abs=0.02)


def test_a_matrix_that_is_too_small_for_the_scatter_is_a_misfit():
    (finding,) = th.fit(LINE, TABLE, matrices={"C": C / 9}).findings
    assert finding.kind == "misfit"
    assert "too small by a factor" in finding.message


def test_the_command_reads_a_file_without_a_header(tmp_path, capsys):
    TABLE.to_csv(tmp_path / "data.csv", index=False)
    np.savetxt(tmp_path / "cov.csv", C, delimiter=",")
    assert main(["fit", LINE, str(tmp_path / "data.csv"), "--matrix", f"C={tmp_path / 'cov.csv'}", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["estimate"].values()) == pytest.approx(least_squares(TABLE, C)[0])


@pytest.mark.parametrize(
    ("matrices", "message"),
    [
        (None, "Give it as matrices="),
        ({"D": C}, "has only D"),
        (C, "maps each name"),
        ({"C": C[1:, 1:]}, "24 rows, but the matrix C is 23 by 23"),
        ({"C": C.diagonal()}, "independent errors"),
        ({"C": np.tril(C)}, "not symmetric"),
        ({"C": np.ones((24, 24))}, "not positive definite.*row 2 "),
        ({"C": -C}, "not positive definite"),
        ({"C": np.where(C > 0.3, np.nan, C)}, "no finite number"),
        ({"C": [["a"]]}, "square array of numbers"),
    ],
)
def test_a_bad_matrix_is_refused(matrices, message):
    with pytest.raises(th.Error, match=message):
        th.fit(LINE, TABLE, matrices=matrices)


def test_too_many_rows_are_refused_before_the_matrix_is_read():
    with pytest.raises(th.DataError, match="limit for a known covariance matrix is 5,000"):
        th.fit(LINE, {"x": np.arange(5001), "y": np.arange(5001)}, matrices={"C": "no such file"})


def test_simulated_columns_have_the_covariance():
    drawn = th.fit(LINE, TABLE, matrices={"C": C}).simulate(reps=4000)
    assert np.cov(drawn["y"].to_numpy().reshape(4000, 24).T) == pytest.approx(C, abs=0.03)
