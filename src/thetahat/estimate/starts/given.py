"""The user's own start values."""

from collections.abc import Mapping

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.errors import ModelError, listing
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Mask


def with_start(transform: Transform, start: Mapping[str, float], base: Array) -> tuple[Array, Mask]:
    """The coordinates `base` with the start values put in, and where those are."""
    values = transform.constrain(base)
    given = np.zeros(transform.size, dtype=bool)
    for name, value in start.items():
        at = transform.positions([name]) if name in transform.layout else transform.labels.index(name)
        values[at] = value
        given[at] = True
    theta = transform.unconstrain(values)
    slack = 1e-12 * np.abs(theta)  # a start on a bound may round past it
    inside = (transform.low <= theta + slack) & (theta - slack <= transform.high)
    for block in dict.fromkeys(transform.joint.values()):
        own = transform.positions(block.names)
        if len(block.names) > 1 and not inside[own].all():  # coefficients are in range only together
            if given[own].all():
                raise ModelError(
                    f"start puts a root of the polynomial of {listing(block.names)} inside the unit circle."
                )
            theta[own], inside[own] = base[own], True
    for at in np.flatnonzero(given & (transform.low < transform.high) & ~inside).tolist():
        ordering = transform.gaps.get(transform.leaf(at).name)
        if ordering is None or set(names_in(ordering.slack)) <= start.keys():
            raise ModelError(f"start puts {transform.labels[at]} at {values[at]:g}, outside its range.")
    return np.where(np.isfinite(theta), theta, base), given
