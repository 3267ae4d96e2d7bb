"""Every kind of result prints on a Windows code page, and every kind of plot is legible on a dark background."""

import io
from functools import cache

import matplotlib.style
import numpy as np
import pytest
from matplotlib.collections import Collection, LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text

import thetahat as th
from thetahat import learn
from thetahat.report import canvas, fit_plots, posterior_plots

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

RNG = np.random.default_rng(0)
X = np.linspace(1, 3, 48)
Y = 2 + X + RNG.normal(0, 0.3, 48) + np.tile([0, 0.5, 1], 16)
DATA = {"x": X, "y": Y, "z": RNG.random(48), "g": list("αβγ" * 16), "k": RNG.poisson(X), "seen": RNG.random(48) < 0.7}
DATA |= {"lo": np.floor(Y), "hi": np.ceil(Y), "two": RNG.normal(size=48) + np.tile([0, 6], 24)}
ROWS = np.column_stack([Y, X, DATA["two"]])
POLYNOMIALS = {k: lambda d, k=k: np.poly1d(np.polyfit(d["x"], d["λ"], k)) for k in (0, 1)}

#: Most have a name that cp1252 lacks.
RESULTS = {
    "sample": lambda: th.fit("y ~ normal(μ, s)", DATA),
    "counts": lambda: th.fit("k ~ poisson(λ)", DATA),
    "mixture": lambda: th.fit("two ~ mixture(w, normal(0, 1), normal(μ, 1))", DATA),
    "censored": lambda: th.fit("censored(y, seen) ~ exponential(λ)", DATA),
    "lifetimes": lambda: th.fit("censored(y, seen) ~ weibull(λ, exp(linear(g + z)))", DATA),
    "causes": lambda: th.fit("censored(y, k == 1) ~ exponential(λ); censored(y, k == 2) ~ exponential(r)", DATA),
    "series": lambda: th.fit("order x; two ~ normal(a + β*lag(two), s)", DATA),
    "chain": lambda: th.fit(
        "order x; state ~ markov(2); k ~ poisson(λ[state])", {"x": X, "k": np.repeat([1, 9, 2, 8], 12)}
    ),
    "events": lambda: th.fit("two ~ extended(λ, normal(0, 1), m, normal(6, 1))", DATA),
    "process": lambda: th.fit("u[row] ~ gp(1, 1, at=(x)); y ~ normal(μ + u[row], s)", DATA),
    "map": lambda: th.fit("u[row] ~ gp(1, 1, at=(x, z)); y ~ normal(μ + u[row], s)", DATA),
    "line": lambda: th.fit("y ~ normal(a + β*x, z)", DATA),
    "binned": lambda: th.fit("between(lo, hi) ~ normal(a + β*x, s)", DATA),
    "binary": lambda: th.fit("seen ~ bernoulli(expit(a + β*x))", DATA),
    "labels": lambda: th.fit("y ~ normal(a[g], s)", DATA),
    "rows": lambda: th.fit("y ~ normal(μ, x)", DATA),
    "categories": lambda: th.fit("g ~ categorical(p)", DATA),
    "latents": lambda: th.fit("y ~ normal(μ + u[g], 1); latent u[g] ~ normal(0, 1)", DATA),
    "terms": lambda: th.fit("y ~ normal(linear(x*g + z + seen), s)", DATA),
    "ordered": lambda: th.fit("lo ~ ordered_logit(linear(z + g))", DATA),
    "check of counts": lambda: th.posterior("k ~ poisson(λ); λ ~ gamma(1, 1)", DATA),
    "check of times": lambda: th.posterior("censored(y, seen) ~ exponential(λ); λ ~ gamma(1, 1)", DATA),
    "slopes": lambda: th.fit("y ~ normal(β*x + u[g], 1); latent u[g] ~ normal(0, 1)", DATA),
    "unidentified": lambda: th.fit("y ~ normal(μ + β, 1)", DATA),
    "interval": lambda: result("counts").interval("λ"),
    "test": lambda: result("counts").test("λ = 3"),
    "groups": lambda: th.fit_each("k ~ poisson(λ)", DATA, by="g"),
    "posterior": lambda: th.posterior("y ~ normal(a[g] + β*x, 1); a[g] ~ normal(0, 3); β ~ normal(0, 3)", DATA),
    "ranking": lambda: th.rank({"λ": Y}, "λ", families=["normal", "lognormal"]),
    "ranking of counts": lambda: th.rank(DATA["k"], families=["poisson", "geometric"]),
    "comparison": lambda: th.compare(["y ~ normal(μ, s)", "y ~ normal(a + β*x, s)"], DATA),
    "tuning": lambda: th.tune("y ~ normal(b*x, 1); b ~ normal(0, λ)", DATA, {"λ": [0.1, 1, 10]}),
    "audit": lambda: th.audit("y ~ normal(μ, 1)", {"μ": 0}, 5, intervals=["wald"], reps=30),
    "audit across n": lambda: th.audit("y ~ normal(μ, 1)", {"μ": 0}, [5, 20], intervals=["wald"], reps=30),
    "curves": lambda: th.audit("λ ~ normal(x, 1)", data={"x": X}, estimators=POLYNOMIALS, curve="mean", reps=20),
    "information": lambda: th.information("y ~ normal(μ, s)", {"μ": 0, "s": 1}, n=30),
    "design": lambda: th.design("y ~ normal(a + β*x, 1)", {"x": X}, 4, at={"a": 0, "β": 1}),
    "plane": lambda: th.design("y ~ normal(a*z + β*x, 1)", {"x": X, "z": DATA["z"]}, 4, at={"a": 0, "β": 1}),
    "ecdf": lambda: th.ecdf({"λ": Y}, "λ"),
    "functional": lambda: th.functional("mean", {"λ": Y}, "λ", reps=200),
    "finding": lambda: result("unidentified").findings[0],
    "Gaussian": lambda: learn.Gaussian().fit(ROWS),
    "GaussianMixture": lambda: learn.GaussianMixture(2, n_init=2).fit(ROWS),
    "FactorAnalysis": lambda: learn.FactorAnalysis([0, 1]).fit(ROWS),
    "KDE": lambda: learn.KDE().fit(ROWS[:, :2]),
    "Smoother": lambda: learn.Smoother(n_knots=6).fit(X[:, None], Y),
    "NaiveBayes": lambda: learn.NaiveBayes().fit(ROWS, DATA["g"]),
}
#: The arguments of each result's plots, where one call without any is not all.
ARGUMENTS = {
    "sample": ["density", "qq", "probability", "return_levels", "profile", "contour"],
    "censored": ["survival", "hazard"],
    "lifetimes": [{"kind": kind, "by": "g"} for kind in ("survival", "hazard", "probability")],
    "causes": ["incidence"],
    "process": ["latents"],
    "map": ["latents"],
    "series": ["series", "autocorrelation", "residuals"],
    "chain": ["states"],
    "line": ["curve", "fitted", "residuals", "qq"],
    "categories": ["shares"],
    "latents": ["latents"],
    "terms": ["effects"],
    "slopes": [{"by": "g"}],
    "check of counts": ["check"],
    "check of times": ["check"],
    "unidentified": ["auto"],
    "posterior": ["marginals", "pairs", "traces", "bands", "levels", "check"],
    "finding": [],
    **{name: [ROWS] for name in ("Gaussian", "GaussianMixture", "FactorAnalysis", "NaiveBayes")},
}
PLOTS = [(name, argument) for name in RESULTS for argument in ARGUMENTS.get(name, [None])]


@cache
def result(name):
    return RESULTS[name]()


def draw(name, argument):
    with canvas.offscreen():
        if isinstance(argument, dict):
            return result(name).plot(**argument)
        return result(name).plot() if argument is None else result(name).plot(argument)


def luminance(colours):
    """Relative luminance, as WCAG 2 defines it."""
    rgb = to_rgba_array(colours)[:, :3]
    return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]


def contrast(colours, background):
    """The least of the colours' contrast ratios, from 1 to 21. It is 1 if there is no colour."""
    ratios = (luminance(colours) + 0.05) / (luminance(background) + 0.05)
    return np.maximum(ratios, 1 / ratios).min() if len(ratios) else 1.0


def is_legible(artist, background):
    """Lines and text have WCAG's contrast of 3 for graphics. An area needs less, and either its face or its edge."""
    if isinstance(artist, Line2D | Text | LineCollection):
        return contrast(artist.get_color(), background) >= 3
    if isinstance(artist, Collection):
        artist.update_scalarmappable()
    parts = (to_rgba_array(artist.get_facecolor()), to_rgba_array(artist.get_edgecolor()))
    face, edge = (contrast(part[part[:, 3] > 0], background) for part in parts)
    return face >= 2 or (edge >= 2 and np.max(artist.get_linewidth()) > 0)


@pytest.fixture(scope="module", params=PLOTS, ids=lambda plot: "-".join(x for x in plot if isinstance(x, str)))
def plot(request):
    name, argument = request.param
    with matplotlib.style.context("dark_background"):
        return name, draw(name, argument)


def test_plot_gives_its_numbers(plot):
    _, figure = plot
    frame = th.plot_data(figure)
    assert frame.filter(series="").select("panel", "mark").unique().rows() == []
    panels = [axes for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    for place, axes in enumerate(panels, 1):
        own = frame.filter(panel=place)
        assert own.height > 0
        for line in axes.lines:
            if line.get_transform() is axes.transData and len(line.get_xdata()) > 2:
                assert np.isin(line.get_xydata()[:, 0], own["x"]).sum() == (~np.isnan(line.get_xydata()[:, 0])).sum()


def test_plot_is_legible_on_a_dark_background(plot):
    name, figure = plot
    drawn = [(text, figure) for text in figure.texts]
    for axes in figure.axes:
        if axes.images or axes.get_label() == "<colorbar>":  # a heat map covers the background
            continue
        own = [*axes.lines, *axes.collections, *axes.patches, *axes.texts]
        drawn += [(artist, axes) for artist in [*own, axes.title, axes.xaxis.label, axes.yaxis.label]]
    assert bool(figure.get_supxlabel()) == (name == "unidentified")  # a failed result would leave out some artists
    assert any(isinstance(artist, Line2D | Collection | Patch) for artist, _ in drawn)
    assert [artist for artist, under in drawn if not is_legible(artist, under.get_facecolor())] == []


def test_every_kind_of_plot_is_among_them():
    kinds = {argument for _, argument in PLOTS if isinstance(argument, str)}
    assert kinds == {*fit_plots.KINDS, *posterior_plots.KINDS}
    estimators = {name for name in learn.__all__ if hasattr(getattr(learn, name), "plot")}
    assert estimators <= set(RESULTS)


def test_every_result_and_error_prints_on_a_windows_code_page(monkeypatch):
    public = [getattr(th, name) for name in th.__all__]
    classes = {each for each in public if isinstance(each, type)}
    errors = [each("χ² of λ") for each in classes if issubclass(each, Exception)]
    everything = [*map(result, RESULTS), *errors, th.read({"λ": [1]})]
    assert classes <= {type(each) for each in everything}
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    failed = []
    for each in everything:
        try:
            print(each, *([] if isinstance(each, Exception) else [repr(each)]))
        except UnicodeEncodeError:
            failed.append(type(each).__name__)
    assert failed == []
