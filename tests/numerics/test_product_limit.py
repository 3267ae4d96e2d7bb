import numpy as np
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

from thetahat.numerics.product_limit import aalen_johansen, event_rates, kaplan_meier, number_at_risk

RNG = np.random.default_rng(0)
TIMES = RNG.integers(2, 30, 80).astype(float)
SEEN = RNG.random(80) < 0.7


def test_late_entry():
    entry = TIMES * RNG.random(80)
    assert_allclose(kaplan_meier(TIMES, SEEN, entry=entry)[1], SurvfuncRight(TIMES, SEEN, entry).surv_prob, atol=1e-12)


def test_weights_repeat_rows():
    counts = RNG.integers(1, 4, 80)
    repeated = stats.CensoredData.right_censored(TIMES.repeat(counts), ~SEEN.repeat(counts))
    times, surviving = kaplan_meier(TIMES, SEEN, counts.astype(float))
    assert_allclose(surviving, stats.ecdf(repeated).sf.evaluate(times), atol=1e-12)


def test_the_published_remission_times():
    """The 6-MP arm of Freireich et al. (1963), with the textbook values of its estimate."""
    relapses, censored = [6, 6, 6, 7, 10, 13, 16, 22, 23], [6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
    weeks = np.array(relapses + censored, dtype=float)
    times, surviving = kaplan_meier(weeks, np.arange(21) < 9)
    assert_allclose(surviving, [0.857, 0.807, 0.753, 0.690, 0.627, 0.538, 0.448], atol=5e-4)
    assert number_at_risk(times, weeks).tolist() == [21, 17, 15, 12, 11, 7, 6]


def test_cumulative_incidence_with_ties_and_weights():
    causes, counts = SEEN * RNG.integers(1, 3, 80), RNG.integers(1, 4, 80)
    expected = CumIncidenceRight(TIMES.repeat(counts), causes.repeat(counts))
    for cause in (1, 2):
        times, shares = aalen_johansen(TIMES, SEEN, causes == cause, counts.astype(float))
        assert_allclose(shares, expected.cinc[cause - 1][np.searchsorted(expected.times, times)], atol=1e-12)


def test_cumulative_incidence_with_late_entry():
    # At risk: 2 at time 1, 2 at time 3, and 1 at time 4.
    times, entry = np.array([1, 3, 4.0]), np.array([0, 0, 2.0])
    shares = aalen_johansen(times, times > 0, times != 3, np.ones(3), entry)[1]
    assert_allclose(shares, [1 / 2, 1 / 2, 1 / 2 + 1 / 4])


def test_event_rates():
    times, entry = np.array([1, 3, 4.0]), np.array([0, 0, 2.5])
    rates = event_rates(np.array([0, 2, 4, 5.0]), times, times < 4, np.array([2, 1, 1.0]), entry)
    assert_allclose(rates, [2 / 4, 1 / 2.5, np.nan])
