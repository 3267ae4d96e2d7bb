"""Start values for the parameters that a pilot does not hold, such as the capacity in a recursion of growth."""

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.estimate.starts.candidates import typical_values
from thetahat.language.factor import expressions_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array

#: A parameter's unit is one of these powers of the response's, and most often it has none.
_POWERS = (0, 0, 0, 1, 1, -1)
#: The standard deviation of the logarithm of a further random factor.
_SPREAD = 0.7


def with_data_scales(pilot: LogLikelihood, theta: Array, rng: np.random.Generator) -> Array:
    """The points, with each parameter that the pilot's factors lack multiplied by a size that the data suggest."""
    transform = pilot.transform
    responses = [factor for factor in pilot.observations if factor.by_row]
    absent = transform.positions(transform.layout.keys() - set(names_in(*expressions_of(pilot.observations))))
    absent = np.sort(absent[np.isinf(transform.high[absent])])
    if not len(absent) or not responses:
        return theta
    size = float(np.abs(typical_values(responses[0], pilot.rows)).max()) or 1.0
    shape = len(theta), len(absent)
    values = transform.constrain(theta)
    values[:, absent] *= size ** rng.choice(_POWERS, shape) * rng.lognormal(0, _SPREAD, shape)
    return np.clip(transform.unconstrain(values), transform.low, transform.high)
