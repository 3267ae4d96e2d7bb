"""Each trait that a family declares holds of its density, and the combinators pass traits through."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ONE, ZERO, column, constant, lift, parameter
from thetahat.families import FAMILIES, build
from thetahat.families.base import POSITIVE, Distribution
from thetahat.families.member import Member
from thetahat.families.real.normal import Normal
from thetahat.families.traits import IDENTITY, Conjugacy, Event, StandardLaw
from thetahat.families.vector import Categorical, DirichletPrior, VectorPart
from thetahat.families.vector_registry import VECTORS
from thetahat.language.syntax import parse

LEVELS = np.array([0.02, 0.3, 0.6, 0.95])
STANDARD_LAWS = {
    StandardLaw.NORMAL: stats.norm,
    StandardLaw.LOGISTIC: stats.logistic,
    StandardLaw.SMALLEST_EXTREME_VALUE: stats.gumbel_l,
    StandardLaw.LARGEST_EXTREME_VALUE: stats.gumbel_r,
}


def where(declares):
    """Enrol in a test every family of which this holds."""

    def enrol(test):
        test.declares = declares
        return test

    return enrol


def number(expr):
    return np.asarray(lift(expr).number)


def log_density(frozen, y):
    return frozen.logpmf(y) if hasattr(frozen, "pmf") else frozen.logpdf(y)


def replaced(member, argument, value):
    """The member with another value for one of its arguments."""
    return Member(member.family, [value if x is argument else x for x in member.args])


def with_names(subject, kit):
    """The family with a parameter for each argument, and their values."""
    names = list(subject.family.arguments)
    return kit.call(subject.name, *names), dict(zip(names, subject.args, strict=True))


def expectation(subject, f):
    """E f(Y) under scipy's distribution, by a sum or by the tanh-sinh rule over its quantiles."""
    if subject.family.discrete:
        y = np.arange(subject.scipy.ppf(1e-15), subject.scipy.isf(1e-14) + 1)
        return f(y) @ subject.scipy.pmf(y)
    t = np.linspace(-2.7, 2.7, 200)  # an even number, so that none falls on a kink at the median
    p = special.expit(math.pi * np.sinh(t))
    return f(subject.scipy.ppf(p)) @ (p * (1 - p) * math.pi * np.cosh(t) * (t[1] - t[0]))


@where(lambda d: d.location_scale())
def test_location_and_scale_standardise_the_quantiles(subject, kit):
    def standard_quantiles(member, y):
        form = member.location_scale()
        return kit.values([(form.link(kit.Y) - form.location) / form.scale], y)[0]

    y, form = subject.scipy.ppf(LEVELS), subject.fixed.location_scale()
    z = standard_quantiles(subject.fixed, y)
    if form.standard in STANDARD_LAWS:
        assert_allclose(z, STANDARD_LAWS[form.standard].ppf(LEVELS), rtol=1e-8)
    assert_allclose(standard_quantiles(subject.fixed.scaled(constant(3)), 3 * y), z, rtol=1e-8)
    assert_allclose(kit.values([form.link.inverse(form.link(kit.Y))], y)[0], y, rtol=1e-12)
    assert (subject.fixed.gaussian() is not None) == (subject.scipy.dist.name in ("norm", "lognorm"))


@where(lambda d: d.family.dimensions)
def test_scaling_stays_in_the_family_in_every_spelling(subject, kit):
    y = subject.scipy.ppf(LEVELS)
    for spelling in (subject.family.usual, *subject.family.spellings):
        member = Member(subject.fixed.family, spelling.from_usual(*subject.fixed.args), spelling)
        scaled = member.scaled(parameter("by"))
        found = kit.values([scaled.logpdf(kit.Y)], 3 * y, by=3)[0]
        has_density = y != 0 if member.is_semicontinuous else True
        assert_allclose(found + math.log(3) * has_density, subject.scipy.logpdf(y), atol=1e-8)


@where(lambda d: d.family.locations)
def test_a_shift_stays_in_the_family(subject, kit):
    y, shifted = subject.scipy.ppf(LEVELS), subject.fixed.shifted(parameter("by"))
    assert_allclose(kit.values([shifted.logpdf(kit.Y)], y + 3, by=3)[0], subject.scipy.logpdf(y), atol=1e-8)


@where(lambda d: not d.discrete)
def test_the_standardised_variable_has_the_density_that_a_change_of_variables_gives(subject, kit):
    z, at = parameter("z"), np.array([-1.2, 0.1, 0.9])
    form = subject.fixed.standardised(z)
    density = -z * z / 2 if form.density is None else form.density
    y, slope, found = kit.values([form.value, gradient(form.value, [z])[0], density], z=at)
    assert_allclose(found, subject.scipy.logpdf(y) + np.log(abs(slope) * math.sqrt(2 * math.pi)), atol=1e-6)


@where(lambda d: d.unconstrained_form())
def test_the_unconstrained_form_is_near_the_quartiles(subject):
    form = subject.fixed.unconstrained_form()
    assert (form.low, form.high) == subject.scipy.support()
    link = np.asarray if form.low < 0 else special.logit if form.high == 1 else np.log
    low, middle, high = (link(subject.scipy.ppf([0.25, 0.5, 0.75])) - number(form.location)) / number(form.scale)
    assert abs(middle) < 1
    assert 0.5 < high - low < 4


@where(lambda d: d.fisher())
def test_the_information_is_the_variance_of_the_score(subject, kit):
    fisher, leaves = subject.moving.fisher(), [parameter(name) for name in subject.names]
    matrix = np.zeros((len(fisher.inputs),) * 2)
    for (i, j), entry in fisher.entries.items():
        matrix[i, j] = matrix[j, i] = kit.values([lift(entry)], **subject.at)[0]
    if np.isinf(matrix).any():  # an argument moves an end of the support
        assert any(end.has_parameters for end in subject.moving.support()[:2])
        return
    jacobian = np.array([kit.values(gradient(x, leaves), **subject.at) for x in fisher.inputs])
    scores = gradient(subject.moving.logpdf_inside(kit.Y), leaves)

    def products(y):
        found = kit.values(scores, y, **subject.at)
        return np.nan_to_num(found[:, None] * found, posinf=0, neginf=0)  # a far quantile may round to an end

    true = expectation(subject, products)
    unit = np.sqrt(np.outer(np.diag(true), np.diag(true)))
    assert_allclose(jacobian.T @ matrix @ jacobian / unit, true / unit, atol=2e-3)


@where(lambda d: d.conjugate_kernel(ONE))
def test_the_kernel_is_how_the_likelihood_depends_on_its_argument(subject, kit):
    (member, at), y, r = with_names(subject, kit), subject.scipy.ppf(LEVELS), 0.7
    cases = [(member.conjugate_kernel(kit.Y), Member.logpdf)]
    if subject.family.hazard_factor:
        cases.append((member.conjugate_kernel(kit.Y, ZERO), Member.logsf))
    for kernel, loglik in cases:
        assert {kernel.argument, *kernel.others} == set(member.args)
        moved = replaced(member, kernel.argument, kernel.argument * r**kernel.power)
        change = loglik(moved, kit.Y) - loglik(member, kit.Y)
        a, b, x, found = kit.values([kernel.a, kernel.b, kernel.argument, change], y, **at)
        second = 1 - r if kernel.conjugacy is Conjugacy.GAMMA else np.log((1 - r * x) / (1 - x))
        assert_allclose(found, a * math.log(r) + b * second, rtol=1e-8, atol=1e-10)


@where(lambda d: d.conjugate_kernel(ONE) and d.conjugate_kernel(ONE).jeffreys is not None)
def test_the_kernel_knows_jeffreys_prior(subject, kit):
    member, at = with_names(subject, kit)
    kernel, fisher = member.conjugate_kernel(kit.Y), member.fisher()
    x, y = kernel.argument, subject.scipy.ppf(0.5)
    if fisher is None:  # a cumulative hazard is a unit exponential, so the information about its log is 1
        assert kernel.jeffreys == 0
        assert_allclose(kit.values([kernel.b], y, **at), -subject.scipy.logsf(y))
        return
    slopes = [gradient(each, [x])[0] for each in fisher.inputs]
    terms = [
        (1 + (i != j)) * slopes[i] * slopes[j] * entry
        for (i, j), entry in fisher.entries.items()
        if ZERO not in (slopes[i], slopes[j])
    ]
    values = np.array([0.2, 0.5, 0.7])
    root = np.sqrt(kit.values([sum(terms, ZERO)], **at | {x.name: values})[0])
    if kernel.conjugacy is Conjugacy.BETA:
        prior = (values * (1 - values)) ** (kernel.jeffreys - 1)
    else:
        prior = values ** (kernel.jeffreys / kernel.power - 1)
    assert_allclose(root / prior, root[0] / prior[0], rtol=1e-8)


@where(lambda d: d.compound(ONE, ONE))
def test_the_compound_is_the_average_over_the_prior(subject, kit):
    (member, at), y = with_names(subject, kit), subject.scipy.ppf(0.6)
    kernel, r = member.conjugate_kernel(kit.Y), parameter("r")
    if kernel.conjugacy is Conjugacy.BETA:
        prior, argument = stats.beta(3, 2), r
    else:
        prior, argument = stats.gamma(3, scale=1 / 2), kernel.argument * r**kernel.power
    grid = np.linspace(*prior.ppf([1e-12, 1 - 1e-12]), 20001)
    likelihood = np.exp(kit.values([replaced(member, kernel.argument, argument).logpdf(kit.Y)], y, r=grid, **at)[0])
    found = kit.values([member.compound(constant(3), constant(2)).logpdf(kit.Y)], y, **at)[0]
    assert np.exp(found) == pytest.approx(integrate.simpson(likelihood * prior.pdf(grid), x=grid), rel=1e-6)


@where(lambda d: d.conjugate_prior())
def test_a_conjugate_prior_is_that_gamma_or_beta_and_is_standardised_about_its_mean(subject):
    prior = subject.fixed.conjugate_prior()
    a, b = number(prior.a), number(prior.b)
    true = stats.beta(a, b) if prior.conjugacy is Conjugacy.BETA else stats.gamma(a, scale=1 / b)
    levels = LEVELS if prior.power > 0 else 1 - LEVELS
    assert_allclose(subject.scipy.ppf(LEVELS) ** prior.power, true.ppf(levels), rtol=1e-8)
    assert number(subject.fixed.standardised(ZERO).value) ** prior.power == pytest.approx(true.mean())


@where(lambda d: d.entropy(number) is not None)
def test_the_entropy_agrees_with_scipy(subject):
    assert subject.fixed.entropy(number) == pytest.approx(subject.scipy.entropy(), rel=1e-9)


@where(lambda d: d.divergence(d, number) is not None)
def test_the_divergence_is_the_mean_log_ratio(subject, kit):
    other = kit.call(subject.name, *(0.8 * x for x in subject.args))
    true = expectation(
        subject,
        lambda y: np.nan_to_num(log_density(subject.scipy, y) - kit.values([other.logpdf(kit.Y)], y)[0], posinf=0),
    )
    assert subject.fixed.divergence(other, number) == pytest.approx(true, rel=1e-5)
    assert subject.fixed.divergence(kit.call("weibull", 1, 1), number) is None


@where(lambda d: d.discrete)
def test_what_is_said_of_counts_holds(subject, kit):
    trials, most = subject.fixed.binomial_trials(), subject.scipy.support()[1]
    assert (math.inf if trials is None else number(trials.n)) == most
    if trials and trials.p is not None:
        y = np.arange(most + 1)
        assert_allclose(subject.scipy.pmf(y), stats.binom.pmf(y, most, number(trials.p)))
    y = np.arange(min(most, 5) + 1)
    scores = kit.jet(subject.moving.logpdf(kit.Y), subject.names, y, **subject.at)[1 : 1 + len(subject.names)]
    assert subject.fixed.is_linear_in_count == np.allclose(np.diff(scores, 2), 0, atol=1e-9)


@where(lambda d: not d.discrete)
def test_what_is_said_of_the_shape_of_a_density_holds(subject):
    ours, theirs = subject.fixed, subject.scipy
    assert ours.is_flat == (np.ptp(theirs.pdf(theirs.ppf(LEVELS))) == 0)
    for kink in map(number, ours.kinks()):
        left, middle, right = theirs.pdf(kink + np.array([-1e-6, 0, 1e-6]))
        assert abs(left - 2 * middle + right) > 1e-9
    if (index := ours.tail_index()) is not None:
        assert math.log10(theirs.sf(1e6) / theirs.sf(1e7)) == pytest.approx(number(index), rel=1e-4)
        assert math.log10(theirs.cdf(-1e6) / theirs.cdf(-1e7)) == pytest.approx(number(index), rel=1e-4)
    if ours.period:
        assert theirs.pdf(0.3 + ours.period) == pytest.approx(theirs.pdf(0.3))


@where(lambda d: d.regular_regions())
def test_the_regular_region_follows_from_the_density_near_its_end(subject, kit):
    # A density that goes as distance^c has infinite information for c <= 1, and is unbounded for c < 0 (Smith 1985).
    member, at = with_names(subject, kit)
    (region,) = member.regular_regions()
    for shape, power in ((region.regular_above, 1), (region.bounded_above + 1e-9, 0)):
        given = at | {region.argument.name: shape}
        end = kit.values([member.support().high], **given)[0]
        near, nearer = kit.values([member.logpdf(kit.Y)], end - np.array([1e-6, 1e-7]), **given)[0]
        assert (near - nearer) / math.log(10) == pytest.approx(power, abs=1e-4)


@where(lambda d: d.family.vanishing_scale)
def test_a_vanishing_scale_leaves_a_point_mass_at_the_median(subject, kit):
    member, at = with_names(subject, kit)
    held = replaced(member, parameter(subject.family.vanishing_scale), ZERO)
    assert member.point_mass() is None
    assert kit.values([held.point_mass()], **at)[0] == pytest.approx(subject.scipy.median())


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_declarations_name_real_arguments_and_alternatives_are_model_text(family):
    spelt = {name for spelling in (family.usual, *family.spellings) for name in spelling.arguments}
    assert {*family.locations, *family.dimensions} <= spelt
    assert {family.kink, family.hazard_factor, family.trials_argument, family.vanishing_scale} <= {
        None,
        *family.arguments,
    }
    wider, *others = family.alternatives
    for text in filter(None, [*(wider.values() if isinstance(wider, dict) else [wider]), *others]):
        call = parse(text.replace("[", "").replace("]", "").format(*family.arguments))[0]
        assert call.text in {*FAMILIES, "zero_inflated", "arma"}


EQUAL_MODELS = [
    (lambda c: c("shifted", c("normal", 0, "s"), "m"), lambda c: c("normal", "m", "s")),
    (lambda c: c("shifted", c("normal", 0, variance="v"), "m"), lambda c: c("normal", "m", variance="v")),
    (lambda c: c("scaled", c("normal", 0, 1), "s"), lambda c: c("normal", 0, "s")),
    (lambda c: c("shifted", c("scaled", c("student_t", "k", 0, 1), "s"), "m"), lambda c: c("student_t", "k", "m", "s")),
    (lambda c: c("scaled", c("weibull", "k", 1), "s"), lambda c: c("weibull", "k", "s")),
    (lambda c: c("scaled", c("gamma", "k", 1), "s"), lambda c: c("gamma", "k", scale="s")),
    (lambda c: c("scaled", c("lognormal", 0, "s"), "m"), lambda c: c("lognormal", median="m", sdlog="s")),
]


@pytest.mark.parametrize(("combined", "plain"), EQUAL_MODELS)
def test_equal_models_are_built_alike(combined, plain, kit):
    combined, plain = combined(kit.call), plain(kit.call)
    assert combined.arguments() == plain.arguments()
    assert combined.logpdf(kit.Y) is plain.logpdf(kit.Y)


def test_the_parts_of_a_composed_argument_keep_their_domains(kit):
    built = kit.call("scaled", kit.call("normal", 0, "a"), "b")
    domains = {expr: domain for expr, domain, _ in built.arguments()}
    assert domains[parameter("a")] == domains[parameter("b")] == POSITIVE
    plain = kit.call("normal", 0, parameter("b") * parameter("a"))
    assert built.gaussian().sd is plain.gaussian().sd
    assert built.fisher() == plain.fisher()


def test_a_known_threshold_is_part_of_the_link(kit):
    inner = kit.call("lognormal", 1, 2)
    form = kit.call("scaled", kit.call("shifted", inner, 5), 3).gaussian()
    y = 3 * (5 + stats.lognorm(2, scale=math.e).ppf(LEVELS))
    assert_allclose(kit.values([(form.link(kit.Y) - form.mean) / form.sd], y)[0], stats.norm.ppf(LEVELS))
    assert kit.call("shifted", inner, "start").gaussian() is None


def test_combinators_pass_on_what_still_holds(kit):
    c = kit.call
    mixed = c("mixture", 0.3, c("laplace", 1, 2), c("shifted", c("gpd", 1, "xi"), "start"))
    wrapped = c("truncated", c("scaled", mixed, 3), 0, 20)
    assert [region.argument for region in wrapped.regular_regions()] == [parameter("xi")]
    assert [kink.number for kink in wrapped.kinks()] == [3]
    assert c("truncated", c("normal", 0, 1), 0, 1).gaussian() is None
    assert c("mixture", 0.5, c("von_mises", 0, 1), c("von_mises", 2, 1)).is_circular
    assert c("shifted", c("gpd", 1, 0.2), 4).is_extreme_value

    at, y = {"xi": 0.2, "start": 0.5}, np.array([1.0, 4, 15])
    parts = [kit.values([weight, part.logpdf(kit.Y)], y, **at) for weight, part in wrapped.mixture_components()]
    first, second = stats.laplace(3, 6), stats.genpareto(0.2, 1.5, 3)
    kept = 0.3 * np.diff(first.cdf([0, 20])) + 0.7 * second.cdf(20)
    assert_allclose([w * np.exp(x) for w, x in parts], [0.3 * first.pdf(y) / kept, 0.7 * second.pdf(y) / kept])


class Renamed(Normal):
    name = "renamed"


def test_a_copy_under_another_name_has_every_trait_and_pickles(monkeypatch, kit):
    args = [parameter("m"), parameter("s")]
    unregistered = pickle.loads(pickle.dumps(Member(Renamed(), args)))
    assert unregistered.gaussian() == (*args, IDENTITY)

    monkeypatch.setitem(FAMILIES, "renamed", Renamed())
    copy, normal = pickle.loads(pickle.dumps(build("renamed", args, {}, kit.Y))), kit.call("normal", *args)
    for trait in ("location_scale", "fisher", "unconstrained_form", "probability_paper"):
        assert getattr(copy, trait)() == getattr(normal, trait)() is not None
    assert copy.conjugate_kernel(kit.Y) == normal.conjugate_kernel(kit.Y)
    assert copy.divergence(normal, lambda _: np.ones(1)) == 0
    assert kit.call("shifted", copy, 1).name == "renamed"


def test_a_zero_inflated_distribution_pickles(kit):
    copy = pickle.loads(pickle.dumps(kit.call("zero_inflated", kit.call("poisson", 2), 0.25)))
    assert np.exp(kit.values([copy.logpdf(kit.Y)])[0]) == pytest.approx(0.25 + 0.75 * math.exp(-2))


def test_vectors_say_what_they_observe(kit):
    weights, alpha = tuple(map(constant, (0.2, 0.3, 0.5))), tuple(map(constant, (1, 2, 4)))
    label = Categorical(weights, ONE)
    assert label.event is VECTORS["categorical"].event is Event.LABEL
    assert_allclose([p.number for p in label.compound(*alpha).category_weights().probabilities], [1 / 7, 2 / 7, 4 / 7])

    counts = [3, 0, 2]
    parts: list[Distribution] = [VectorPart("multinomial", "g", j, w, ONE, constant(5)) for j, w in enumerate(weights)]
    assert parts[1].event is Event.COUNTS
    assert parts[1].vector_column() == ("g", 1, weights[1], ONE, False, constant(5))
    joint = sum(part.compound(*alpha).share(constant(y)).number for part, y in zip(parts, counts, strict=True))
    assert joint == pytest.approx(stats.dirichlet_multinomial.logpmf(counts, [1, 2, 4], 5))

    prior = DirichletPrior(alpha, column("level"))
    assert prior.event.is_vector
    assert prior.category_weights() == (alpha, constant(7), True)
