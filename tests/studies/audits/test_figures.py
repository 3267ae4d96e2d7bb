import math

import numpy as np

from thetahat.studies.audits.figures import bias_persists, error_falls


def test_a_bias_persists_if_it_is_clear_and_does_not_shrink():
    errors, step = np.full(2, 0.01), math.log(4)
    assert bias_persists(np.array([0.2, 0.19]), errors, step)
    assert not bias_persists(np.array([0.2, 0.1]), errors, step)
    assert not bias_persists(np.array([0.02, 0.03]), errors, step)


def test_a_noisy_rate_gets_no_verdict():
    assert [error_falls(0.5, 0.05), error_falls(0.5, 0.3), error_falls(0.02, 0.05)] == [True, None, False]
