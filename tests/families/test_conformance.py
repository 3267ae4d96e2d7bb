"""The laws that every registered family obeys."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from thetahat.engine import ops
from thetahat.engine.graph import constant, parameter, walk
from thetahat.engine.kernel.plan import plan
from thetahat.families import FAMILIES
from thetahat.families.member import holds

LEVELS = np.array([0.001, 0.13, 0.42, 0.77, 0.999])
ODD_SAMPLES = [
    [],
    [1],
    [0],
    [3, 3, 3],
    [0, 0],
    [1, 2],
    [-1, 0, 1],
    [0.5, math.nan, math.inf],
    [1e-300, 1e300],
    [0] * 9 + [1],
]


def far_points(subject, kit):
    """Values far out in each tail, but not so near an end of the support that rounding decides."""
    tails = np.array([-600.0, -10])
    far, near = parameter("far"), ops.log1mexp(parameter("far"))
    low, high, *points = kit.values(
        [*subject.fixed.span(), subject.fixed.invert(far, near), subject.fixed.invert(near, far)], far=tails
    )
    y, low, high = np.unique(points), low[0], high[0]
    if subject.family.discrete:
        return y[y < high]
    clear = [np.abs(y - end) > 1e-5 * abs(end) for end in (low, high) if math.isfinite(end)]
    return y[np.all([(np.abs(y) > 1e-60) & (np.abs(y) < 1e60), *clear], axis=0)]


def test_agrees_with_scipy(subject, kit):
    ours, theirs = subject.fixed, subject.scipy
    y = theirs.ppf(LEVELS)
    logpdf = theirs.logpmf(y) if ours.discrete else theirs.logpdf(y)
    assert_allclose(kit.values([ours.logpdf(kit.Y), ours.logpdf_inside(kit.Y)], y), [logpdf, logpdf], rtol=1e-10)
    assert_allclose(
        np.exp(kit.values([ours.logcdf(kit.Y), ours.logsf(kit.Y)], y)), [theirs.cdf(y), theirs.sf(y)], rtol=1e-9
    )
    assert_allclose(kit.values([ours.quantile(kit.Y)], LEVELS)[0], y, rtol=1e-8)
    if subject.family.period:  # scipy's own moments of an angle are not those of one turn
        mean = subject.args[0]
        variance = integrate.fixed_quad(lambda x: x * x * theirs.pdf(mean + x), -math.pi, math.pi, n=60)[0]
    else:
        mean, variance = theirs.stats("mv")
    for found, true in zip(kit.values([ours.mean(), ours.variance()]), (mean, variance), strict=True):
        assert found == pytest.approx(true, rel=1e-7) if math.isfinite(true) else not math.isfinite(found)


def test_log_density_has_the_true_derivatives_in_both_tails(subject, kit):
    y = np.append(far_points(subject, kit), subject.scipy.ppf(LEVELS[1:4]))
    found = kit.jet(subject.moving.logpdf(kit.Y), subject.names, y, **subject.at).T
    for point, row in zip(y, found, strict=True):
        true = subject.true_logpdf(point)
        assert_allclose(row, true, rtol=1e-9, atol=1e-13 * np.abs(true).max(), err_msg=f"y = {point}")


@pytest.mark.parametrize("upper", [False, True])
def test_tails_have_the_true_derivatives(subject, kit, upper):
    y = np.unique(np.append(far_points(subject, kit), subject.scipy.ppf([0.13, 0.77])))
    y = y[y < subject.fixed.span()[1].number]
    found = kit.jet((subject.moving.logsf if upper else subject.moving.logcdf)(kit.Y), subject.names, y, **subject.at).T
    for point, row in zip(y, found, strict=True):
        true = subject.true_tail(point, upper)
        assert row[0] == pytest.approx(true[0], rel=1e-10, abs=0), f"y = {point}"
        # Within 1e-154 of certainty, the square of a slope underflows.
        assert_allclose(row, true, rtol=1e-8, atol=1e-11 * np.abs(true).max() + 1e-150, err_msg=f"y = {point}")


def test_quantile_undoes_the_tails(subject, kit):
    ours, y = subject.fixed, np.append(far_points(subject, kit), subject.scipy.ppf(LEVELS))
    lower, upper = kit.values([ours.logcdf(kit.Y), ours.logsf(kit.Y)], y)
    assert_allclose(kit.values([ours.invert(kit.Y, parameter("upper"))], lower, upper=upper)[0], y, rtol=1e-9)
    ends = kit.values([ours.quantile(kit.Y)], [0, 1, -0.1, 1.1, math.nan])[0]
    assert_array_equal(ends, [*kit.values(ours.span()), math.nan, math.nan, math.nan])


def test_quantile_moves_so_that_its_probability_stays(subject, kit):
    if subject.family.discrete:
        found = kit.jet(subject.moving.quantile(kit.Y), subject.names, LEVELS, **subject.at)
    else:
        found = kit.jet(subject.moving.logcdf(subject.moving.quantile(kit.Y)), subject.names, LEVELS[1:], **subject.at)
    assert_allclose(found[1:], 0, atol=1e-8)


def test_outside_the_support_is_impossible_with_clean_derivatives(subject, kit):
    ours, (low, high) = subject.moving, kit.values(subject.fixed.span())
    for y, below in ((-math.inf, True), (low - 1, True), (high + 1, False), (math.inf, False)):
        tails = (ours.logcdf(kit.Y), ours.logsf(kit.Y))
        for expr, true in zip(tails, (-math.inf, 0) if below else (0, -math.inf), strict=True):
            found = kit.jet(expr, subject.names, y, **subject.at)
            assert (found[0], found[1:].any()) == (true, False)
        assert kit.values([ours.logpdf(kit.Y)], y, **subject.at) == -math.inf or subject.family.period
    assert np.isnan(kit.values([ours.logpdf(kit.Y), ours.logcdf(kit.Y)], math.nan, **subject.at)[0])
    if ours.discrete:
        assert kit.values([ours.logpdf(kit.Y)], 0.5, **subject.at) == -math.inf


def test_a_closed_end_has_a_density(subject, kit):
    ours = subject.fixed
    low, high, closed_low, closed_high = ours.support()
    for end, closed in ((low, closed_low), (high, closed_high)):
        assert math.isfinite(ours.logpdf(end).number) == (closed and math.isfinite(end.number))


def test_intervals_hold_their_probability(subject, kit):
    ours, theirs = subject.fixed, subject.scipy
    low, high = (theirs.ppf(levels) for levels in ([0.001, 0.2, 0.8], [0.1, 0.9, 0.999]))
    between = ours.log_between(parameter("low"), parameter("high"))
    low, high = np.append(low, [-math.inf, low[1], -math.inf]), np.append(high, [high[0], math.inf, math.inf])
    assert_allclose(np.exp(kit.values([between], low=low, high=high)[0]), theirs.cdf(high) - theirs.cdf(low), rtol=1e-8)


def test_draws_follow_it(subject, kit):
    theirs, drawn = subject.scipy, kit.draws(subject.fixed, 20_000)
    y = theirs.ppf(np.linspace(0.02, 0.98, 9))
    assert_allclose(
        (drawn[:, None] <= y).mean(axis=0), theirs.cdf(y), atol=stats.kstwobign.isf(1e-4) / math.sqrt(20_000)
    )
    assert_array_equal(drawn, kit.draws(subject.fixed, 20_000))


def test_invalid_arguments_draw_nan(subject, kit):
    assert np.isnan(kit.draws(subject.moving, 3, **dict.fromkeys(subject.names, math.nan))).all()


def spellings(subject, kit):
    """The subject in each spelling with a parameter for each argument, and the parameters' true values."""
    for spelling in (subject.family.usual, *subject.family.spellings):
        true = kit.values(spelling.from_usual(*map(constant, subject.args)))
        yield (
            kit.call(subject.name, **{name: name for name in spelling.arguments}),
            dict(zip(spelling.arguments, true, strict=True)),
        )


def test_spellings_agree_and_speak_of_what_was_written(subject, kit):
    y = subject.scipy.ppf(LEVELS)
    for ours, true in spellings(subject, kit):
        assert_allclose(
            kit.values([ours.logpdf(kit.Y)], y, **true), kit.values([subject.fixed.logpdf(kit.Y)], y), rtol=1e-10
        )
        assert [argument.expr.name for argument in ours.arguments()[: len(true)]] == list(true)


def test_guess_is_near_the_truth_whatever_is_known(subject, kit):
    y = kit.draws(subject.fixed, 1000)
    for ours, true in spellings(subject, kit):
        best = kit.values([ours.logpdf(kit.Y)], y, **true).mean()
        for known in [[], *([name] for name in true), *([x for x in true if x != name] for name in true)]:
            given = {name: true[name] for name in {*known, "n"} & true.keys()}
            for rng in (None, *map(np.random.default_rng, range(2))):
                guess = {expr.name: x for expr, x in ours.guess(kit.sample(y, **given), rng)}
                assert guess.keys() == true.keys() - given.keys()
                loss = best - kit.values([ours.logpdf(kit.Y)], y, **given, **guess).mean()
                assert loss < (math.inf if rng else 0.1), (given, guess)


def test_guess_counts_weights_as_repeats(subject, kit):
    y, counts = kit.draws(subject.fixed, 200), np.random.default_rng(0).integers(0, 4, 200)
    ours, _ = next(spellings(subject, kit))
    weighted, repeated = (dict(ours.guess(x, None)) for x in (kit.sample(y, counts), kit.sample(np.repeat(y, counts))))
    assert weighted == pytest.approx(repeated, rel=0.15)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_guess_ignores_units(subject, kit, unit):
    ours, _ = next(spellings(subject, kit))
    y = kit.draws(subject.fixed, 200)
    unit = 1 if ours.discrete or subject.name in ("beta", "von_mises") else unit
    plain, scaled = (
        kit.values([ours.logpdf(kit.Y)], x, **{expr.name: value for expr, value in ours.guess(kit.sample(x), None)})
        for x in (y, unit * y)
    )
    has_density = y != 0 if ours.is_semicontinuous else True
    assert_allclose(scaled + math.log(unit) * has_density, plain, atol=1e-8)


def test_guess_and_linked_argument_stay_in_range_on_any_sample(subject, kit):
    for ours, _ in spellings(subject, kit):
        domains = {argument.expr: argument.domain for argument in ours.arguments()}
        for y in [*ODD_SAMPLES, kit.draws(subject.fixed, 50)]:
            found = [*ours.guess(kit.sample(y), None), *ours.guess(kit.sample(y), np.random.default_rng(0))]
            if linked := ours.linked_argument(kit.sample(y)):
                assert linked[1].shape == (len(y),)
                found.append(linked)
            assert all(np.all(holds(domains[expr], x) & np.isfinite(x)) for expr, x in found)


def test_guess_makes_a_tiny_sample_possible(subject, kit):
    ours, _ = next(spellings(subject, kit))
    y = kit.draws(subject.fixed, 3)
    for few in (y[:1], y[:2], y, np.repeat(y[0], 5), np.append(y, [y[0]] * 20)):
        guess = {expr.name: x for expr, x in ours.guess(kit.sample(few), None)}
        assert np.isfinite(kit.values([ours.logpdf(kit.Y)], few, **guess)).all(), (few, guess)


def test_log_density_compiles_and_marks_only_true_kinks(subject, kit):
    logpdf = subject.moving.logpdf_inside(kit.Y)
    assert (plan([logpdf], summed=True) is None) == (subject.name == "tweedie")  # its density is an infinite series
    assert any(node.op in (ops.absolute, ops.minimum, ops.maximum) for node in walk([logpdf])) != subject.family.smooth


def test_the_registry_is_described():
    for name, family in FAMILIES.items():
        assert family.signature.startswith(f"{name}(")
        assert all(argument in family.formula for argument in family.arguments)
        assert all(argument in family.r for argument in family.arguments) or not family.r
        assert all(argument in family.scipy for argument in family.arguments) or name == "tweedie"  # scipy has none
        assert (family.group == "counts") == family.discrete
