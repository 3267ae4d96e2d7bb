import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

import thetahat as th
from thetahat.cli import main
from thetahat.predict.views.cohorts import entry_weights
from thetahat.predict.views.lifetimes import starting_time
from thetahat.report.canvas import offscreen, picture

RNG = np.random.default_rng(0)
N = 240
ARM, AGE = np.tile([0, 1], N // 2), RNG.normal(size=N)
LIFE = RNG.weibull(1.5, N) * np.exp(1 + 0.5 * ARM - 0.6 * AGE)
OTHER, LOST = RNG.exponential(8, N), RNG.uniform(0, 12, N)
DATA = pd.DataFrame(
    {"t": np.minimum.reduce([LIFE, OTHER, LOST]), "arm": ARM, "age": AGE, "site": ["$a$", "b", "c"] * 80}
)
DATA["cause"] = np.argmin([LOST, LIFE, OTHER], axis=0)
DATA["event"] = DATA.cause == 1
REGRESSION = "censored(t, event) ~ weibull(k, exp(a + b*arm + c*age))"


@pytest.fixture(autouse=True)
def no_windows():
    with offscreen():
        yield


def series(figure, name, panel=1):
    frame = th.plot_data(figure, frame="pandas")
    return frame[(frame.series == name) & (frame.panel == panel)]


def step_values(steps, at):
    return steps.y.to_numpy()[np.searchsorted(steps.x, at, side="right") - 1]


def test_a_group_has_its_kaplan_meier_its_standardised_fit_and_its_numbers_at_risk():
    fit = th.fit(REGRESSION, DATA)
    figure, own = fit.plot("survival", by="arm"), DATA[DATA.arm == 1]
    expected = SurvfuncRight(own.t, own.event)
    assert_allclose(
        step_values(series(figure, "Kaplan-Meier: arm = 1"), expected.surv_times), expected.surv_prob, atol=1e-12
    )
    k, a, b, c = (fit.estimate[name] for name in "kabc")
    line = series(figure, "fit: arm = 1")
    assert_allclose(
        line.y, stats.weibull_min.sf(line.x, k, scale=np.exp(a + b + c * own[["age"]].to_numpy())).mean(axis=0)
    )
    table = series(figure, "at risk: arm = 1")
    assert table.value.tolist() == [(own.t >= time).sum() for time in table.x]
    assert "averaged over age" in figure.get_suptitle()


def test_a_sample_of_the_rows_stands_for_many():
    fit = th.fit(REGRESSION, DATA)
    k, a, b, c = (fit.estimate[name] for name in "kabc")
    line = series(fit.plot("survival"), "fit")
    scales = np.exp(a + b * ARM + c * AGE)[:, None]
    assert_allclose(line.y, stats.weibull_min.sf(line.x, k, scale=scales).mean(axis=0), atol=3e-3)


def test_the_band_is_walds_on_the_logit_scale():
    fit = th.fit("censored(t, event) ~ exponential(exp(a + b*arm))", DATA)
    band, own = series(fit.plot("survival"), "band: arm = 0").iloc[1:], DATA[DATA.arm == 0]
    total = band.x * own.event.sum() / own.t.sum()
    error = total / np.sqrt(own.event.sum()) / -np.expm1(-total)
    assert_allclose(band.y_low, special.expit(special.logit(np.exp(-total)) - 1.959964 * error), rtol=1e-4)


def test_a_group_without_events_claims_no_certainty():
    fit = th.fit("censored(t, event) ~ exponential(r[arm])", DATA.assign(event=DATA.event & (DATA.arm == 0)))
    assert set(th.plot_data(fit.plot("survival")).filter(mark="band")["series"]) == {"band: arm = 0"}


def test_the_hazard_at_given_covariates():
    fit = th.fit(REGRESSION, DATA)
    line = series(fit.plot("hazard", at={"arm": 0, "age": 0}), "fit")
    law = stats.weibull_min(fit.estimate["k"], scale=np.exp(fit.estimate["a"]))
    assert_allclose(line.y, law.pdf(line.x) / law.sf(line.x))


def test_incidence_is_the_integral_beside_aalen_johansen():
    fit = th.fit("censored(t, cause == 1) ~ weibull(k, s[arm]); censored(t, cause == 2) ~ exponential(r)", DATA)
    figure, own = fit.plot(), DATA[DATA.arm == 0]
    assert [axes.get_title() for axes in figure.axes] == ["cause == 1", "cause == 2"]
    expected = CumIncidenceRight(own.t.to_numpy(), own.cause.to_numpy())
    steps = series(figure, "Aalen-Johansen: arm = 0", 2)
    assert_allclose(step_values(steps, expected.times), expected.cinc[1], atol=1e-12)
    first, second = (
        stats.weibull_min(fit.estimate["k"], scale=fit.estimate["s[0]"]),
        stats.expon(0, 1 / fit.estimate["r"]),
    )
    line = series(figure, "fit: arm = 0", 2).iloc[::20]
    assert_allclose(line.y, [integrate.quad(lambda t: second.pdf(t) * first.sf(t), 0, x)[0] for x in line.x], atol=1e-4)
    net = series(fit.plot("survival", response="cause == 2"), "fit")
    assert_allclose(net.y, second.sf(net.x))


@pytest.mark.parametrize("law", ["exponential", "hazard"])
def test_late_entry_gives_the_curve_of_the_population(law):
    rng = np.random.default_rng(1)
    frail, entry = rng.integers(0, 2, 12_000), rng.uniform(1, 6, 12_000)
    life = rng.exponential(np.where(frail, 2.0, 10.0))
    data = pd.DataFrame({"t": life, "entry": entry, "frail": frail, "all": 1, "event": 1})[life > entry]
    figure = th.fit(f"censored(t, event) ~ truncated({law}(r[frail]), entry, inf)", data).plot("survival", by="all")
    line = series(figure, "fit: all = 1")
    population = np.exp(-line.x / 2) + np.exp(-line.x / 10)
    assert_allclose(line.y, population / population.iloc[0], atol=0.015)
    later = data[data.t > line.x.iloc[0]]
    expected = SurvfuncRight(later.t, later.event, later.entry)
    assert_allclose(
        step_values(series(figure, "Kaplan-Meier: all = 1"), expected.surv_times), expected.surv_prob, atol=1e-9
    )
    table = series(figure, "at risk: all = 1")
    assert table.value.tolist() == [((data.entry < time) & (data.t >= time)).sum() for time in table.x]


def test_the_rules_of_late_entry():
    assert starting_time(np.full(30, 99.0), np.ones(30), np.arange(30.0)) == 9
    assert starting_time(np.full(6, 99.0), np.ones(6), np.arange(6.0)) == 2
    shares, surviving = np.array([0.3, 0.7]), np.array([[1, 0.1], [1, 0.8]])
    counts = (shares[:, None] * surviving / (shares @ surviving)).sum(axis=1)
    assert_allclose(entry_weights(counts, surviving), shares)


def test_a_frailty_is_averaged_over():
    rng = np.random.default_rng(2)
    litter = np.arange(120) // 6
    data = {"t": rng.exponential(np.exp(rng.normal(size=20))[litter]), "litter": litter, "event": 1 + 0 * litter}
    fit = th.fit("censored(t, event) ~ exponential(exp(a + u[litter])); u[litter] ~ normal(0, tau)", data)
    line = series(fit.plot("survival"), "fit")
    nodes, weights = special.roots_hermitenorm(80)
    rates = np.exp(fit.estimate["a"] + fit.estimate["tau"] * nodes)
    assert_allclose(line.y, np.exp(-np.outer(line.x, rates)) @ weights / weights.sum(), atol=1e-3)


def test_paper_has_a_line_for_each_stress_and_for_the_one_in_use():
    volts = np.repeat([20, 30, 40], 10)
    life = np.random.default_rng(3).weibull(2, 30) * 1e7 / volts**3
    data = {"t": np.minimum(life, 600), "event": life < 600, "volts": volts}
    fit = th.fit("censored(t, event) ~ weibull(k, exp(a)*volts^b)", data)
    figure = fit.plot("probability", at={"volts": 5})
    for name, stress in (("fit: volts = 30", 30), ("fit: volts = 5 (predicted)", 5)):
        line = series(figure, name)
        scale = np.exp(fit.estimate["a"]) * stress ** fit.estimate["b"]
        assert_allclose(line.y, 100 * stats.weibull_min.cdf(line.x, fit.estimate["k"], scale=scale))
        assert line.y.min() < 2 < 98 < line.y.max()
    assert_allclose(series(figure, "Kaplan-Meier: volts = 40").y, np.arange(5, 100, 10))


def test_by_takes_any_column():
    fit = th.fit(REGRESSION, DATA)
    assert ">site = $a$</text>" in picture(fit.plot("survival", by="site")).decode()
    frame = th.plot_data(fit.plot("survival", by="age")).filter(mark="text", x=0)
    assert frame["value"].to_list() == [N / 4] * 4
    axes = Figure().add_subplot()
    fit.plot("survival", ax=axes)
    assert not axes.texts


def test_the_command_has_flags(tmp_path, capsys):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    line = ["fit", REGRESSION, str(tmp_path / "data.csv"), "--plot-kind", "hazard", "--plot-by", "arm"]
    assert main([*line, "--plot", str(tmp_path / "out.csv")]) == 0
    assert "fit: arm = 1" in set(pd.read_csv(tmp_path / "out.csv").series)
    assert main(line) != 0
    assert "needs --plot" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (REGRESSION, {"by": "sight"}, "Did you mean site"),
        (REGRESSION, {"x": "age"}, "takes no x"),
        ("cause ~ poisson(exp(b*age))", {}, "continuous time"),
    ],
)
def test_a_plot_that_cannot_be_drawn_is_explained(model, options, message):
    with pytest.raises(th.Error, match=message):
        th.fit(model, DATA).plot("hazard", **options)
