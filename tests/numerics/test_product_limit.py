import numpy as np
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight

from thetahat.numerics.product_limit import kaplan_meier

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
