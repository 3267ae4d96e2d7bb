"""pdf(f, x), and the functions of the text that scientists expect."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th
from thetahat.engine.graph import column, is_costly, parameter
from thetahat.engine.interpreter import data_values
from thetahat.engine.kinks import switches
from thetahat.engine.rows import Rows
from thetahat.engine.tracing import trace
from thetahat.language.factor import arguments_of
from thetahat.language.model import Model

X = np.linspace(-0.3, 0.9, 13)
NOISE = np.random.default_rng(0).normal(size=200)


def mean_of(text):
    return Model.from_text(f"y ~ normal({text}, noise)", ["x", "y"]).observations[0].distribution.mean()


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("sinh(x)", np.sinh),
        ("cosh(x)", np.cosh),
        ("arcsin(x)", np.arcsin),
        ("arccos(x)", np.arccos),
        ("arctan2(x, -0.2)", lambda x: np.arctan2(x, -0.2)),
        ("erfc(20*x)", lambda x: special.erfc(20 * x)),
        ("floor(7*x)", lambda x: np.floor(7 * x)),
        ("lambertw(x)", lambda x: special.lambertw(x).real),
        ("pdf(voigt(0, 0.2, 0.1), x)", lambda x: special.voigt_profile(x, 0.2, 0.1)),
    ],
)
def test_a_function_is_the_same_in_the_text_and_traced(text, function):
    traced = trace(function, [column("x")])
    assert not is_costly([traced])
    for graph in (mean_of(text), traced):
        assert_allclose(data_values(graph, Rows(len(X), {"x": X})), function(X), rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("gamma(2.5, 3)", stats.gamma(2.5, scale=1 / 3).pdf),
        ("crystal_ball(0.5, 0.1, 1, 3)", stats.crystalball(1, 3, 0.5, 0.1).pdf),
        ("truncated(normal(0, 1), 0.05, 0.55)", stats.truncnorm(0.05, 0.55).pdf),
        ("mixture(0.3, normal(0, 1), exponential(1))", lambda x: 0.3 * stats.norm.pdf(x) + 0.7 * stats.expon.pdf(x)),
        ("density(x^2, 0, 1)", stats.beta(3, 1).pdf),
        ("voigt(0, 2, 0)", stats.norm(0, 2).pdf),
        ("voigt(0, 0, 2)", stats.cauchy(0, 2).pdf),
        ("poisson(2)", stats.poisson(2).pmf),
    ],
)
def test_pdf_is_the_density_and_is_zero_outside_the_support(text, truth):
    x = np.append(X, [0, 3])
    assert_allclose(data_values(mean_of(f"pdf({text}, x)"), Rows(len(x), {"x": x})), truth(x), rtol=1e-9)


def test_the_arguments_get_their_ranges_and_only_true_jumps_are_steps():
    model = Model.from_text("y ~ normal(a*pdf(crystal_ball(c, s, b, m), x) + pdf(gamma(k, r), x), noise)", ["x", "y"])
    assert [name for name, each in model.parameters.items() if each.positive] == ["s", "b", "m", "k", "r", "noise"]
    assert not switches(arguments_of(model.observations))
    assert switches([mean_of("pdf(uniform(a, b), x)")])


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("normal(m, s)", stats.norm(7.3e-7, 4e-9)),
        ("crystal_ball(m, s, b, 3)", stats.crystalball(1, 3, 6.1e-7, 6e-9)),
        ("lognormal(m, s)", stats.lognorm(0.02, scale=5e-7)),
    ],
)
def test_a_narrow_line_is_found_in_any_units(text, shape):
    x = np.linspace(4e-7, 8e-7, 200)
    fit = th.fit(f"y ~ normal(c + area*pdf({text}, x), noise)", {"x": x, "y": 3 + 4e-7 * shape.pdf(x) + NOISE})
    assert fit.ok
    assert fit.loglik > stats.norm.logpdf(NOISE).sum()
    assert abs(fit.estimate["area"] - 4e-7) < 3 * fit.se["area"]


def test_floor_is_a_step_whose_place_is_searched():
    x = np.linspace(0, 10, 200)
    fit = th.fit("y ~ normal(h*floor(x/w), s)", {"x": x, "y": 2 * np.floor(x / 2.7) + 0.2 * NOISE})
    assert_allclose(np.floor(x / fit.estimate["w"]), np.floor(x / 2.7))
    assert np.isnan(fit.se["w"])
    assert fit.estimate["h"] == pytest.approx(2, abs=3 * fit.se["h"])
    assert switches([trace(np.floor, [column("x") / parameter("w")])])


def test_a_program_s_own_names_keep_their_meaning():
    data = {"floor": X, "y": 2 * X + 0.1 * NOISE[:13]}
    own = {"pdf": lambda x, k: k * x, "cosh": lambda x: x}
    fit = th.fit("y ~ normal(pdf(cosh(floor), voigt), erfc)", data, functions=own)
    assert fit.estimate["voigt"] == pytest.approx(X @ data["y"] / (X @ X))


@pytest.mark.parametrize("text", ["pdf(x)", "pdf(x, normal(0, 1))", "pdf(categorical(p), x)"])
def test_a_wrong_call_of_pdf_is_explained(text):
    with pytest.raises(th.ModelError, match=r"pdf takes|vector family"):
        mean_of(text)


@pytest.mark.parametrize("areas", [(110, 120, 60), (-110, -120, -60), (110, -120, 60)])
def test_close_peaks_and_dips_are_found_in_one_round(areas):
    x = np.linspace(650, 662, 200)
    centres = [651.3, 652.8, 658.3]
    y = 12 + NOISE + sum(a * special.voigt_profile(x - m, 0.2, 0.15) for a, m in zip(areas, centres, strict=True))
    lines = " + ".join(f"a{k}*pdf(voigt(m{k}, s, g), x)" for k in range(3))
    fit = th.fit(f"y ~ normal(c + {lines}, noise); m0 < m1 < m2", {"x": x, "y": y})
    assert [fit.estimate[f"m{k}"] for k in range(3)] == pytest.approx(centres, abs=0.01)
    assert fit.starts.tried < 20
