"""A posterior printed, drawn, reported, saved, exported, and from the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.cli import main
from thetahat.report.canvas import offscreen

DATA = {
    "y": [1.2, 0.4, None, 2.9, 3.3, 2.0],
    "x": [0, 1, 2, 3, 4, 5],
    "g": ["<b>", "<b>", "$a$", "$a$", "$a$", "c"],
    "w": [1, 2, 1, 1, 3, 1],
}
TEXT = "y ~ normal(m[g] + b*x, s); m[g] ~ normal(0, 3); b ~ normal(0, 1); s ~ gamma(4, 4); twice = 2*b"


@pytest.fixture(scope="module")
def post():
    return th.posterior(TEXT, DATA, weights="w", fixed={"s": 1}, draws=400)


def test_the_table_and_the_text_hold_the_summaries(post):
    row = post.table().filter(name="twice").row(0, named=True)
    assert (row["mean"], row["sd"], row["low"]) == pytest.approx(
        (2 * post.mean["b"], 2 * post.sd["b"], 2 * post.interval("b").low)
    )
    assert f"log evidence {post.log_evidence:.3f}" in str(post)
    assert "1 more dropped" in str(post)


def test_the_plot_draws_the_prior_and_the_posterior(post):
    with offscreen():
        after, before = post.plot(names="b").axes[0].lines
    x = after.get_xdata()
    assert after.get_ydata() == pytest.approx(stats.norm.pdf(x, post.mean["b"], post.sd["b"]), rel=1e-3)
    assert before.get_ydata() == pytest.approx(stats.norm.pdf(x), rel=0.2)
    with pytest.raises(th.ModelError, match="Did you mean traces"):
        post.plot("trace")


def test_the_report_keeps_labels_as_text(post, tmp_path):
    post.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count("<img") == 5
    assert "m[&lt;b&gt;]" in page
    assert "m[<b>]" not in page + post._repr_html_()


@pytest.mark.parametrize("method", ["exact", "laplace"])
def test_saving_loses_nothing(method, tmp_path):
    post = th.posterior(TEXT, DATA, weights="w", fixed={"s": 1}, draws=100, method=method)
    post.save(tmp_path / "post.json")
    loaded = th.load(tmp_path / "post.json")
    assert str(loaded) == str(post)
    assert (loaded.draws["b"] == post.draws["b"]).all()
    assert loaded.predict().to_numpy() == pytest.approx(post.predict().to_numpy())


def test_version_1_stays_readable():
    """Never write this file anew: users hold files like it."""
    path = Path(__file__).parent / "posterior_version_1.json"
    stored, post = json.loads(path.read_text(encoding="utf-8"))["content"], th.load(path)
    draws = {name: np.array(values) for name, values in stored["draws"].items()}
    assert (post.method, post.n, post.dropped, post.log_evidence) == ("nuts", 8, 1, stored["evidence"]["log"])
    assert [finding.kind for finding in post.findings] == ["poor_sampling"]
    assert post.mean["twice"] == pytest.approx(2 * draws["b"].mean())
    with pytest.warns(th.FitWarning):
        assert post.predict({"x": [2], "g": ["c"]})["mean"][0] == pytest.approx((draws["u[c]"] + 2 * draws["b"]).mean())


def test_the_command(tmp_path, capsys):
    (counts := tmp_path / "counts.csv").write_text("y\n2\n0\n4\n", encoding="utf-8")
    saved = str(tmp_path / "post.json")
    assert main(["posterior", "y ~ poisson(m); m ~ gamma(2, 1)", str(counts), "--json", "--save", saved]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["method"], printed["mean"]["m"]) == ("exact", pytest.approx(2))
    assert main(["predict", saved, str(counts), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] == pytest.approx([2, 2, 2])
    assert main(["posterior", "y ~ poisson(m)", str(counts)]) == 2
    assert main(["posterior", "y ~ normal(a + b, 1)", str(counts), "--prior", "flat"]) == 3
