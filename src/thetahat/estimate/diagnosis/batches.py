"""The verdict on a whole batch at once, for those problems about which there is nothing to say."""

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.estimate.diagnosis.active import steep_shapes
from thetahat.estimate.diagnosis.counting import are_plenty
from thetahat.estimate.diagnosis.regularity import is_peak
from thetahat.estimate.diagnosis.signal import shapeless
from thetahat.estimate.optimum import Optimum
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.trust_region import OptimizeResult


class PlainPeaks:
    """Those of a problem's `dataset_index` whose climb ended on a plain peak."""

    def __init__(self, likelihood: LogLikelihood, ends: OptimizeResult) -> None:
        objective, dataset_index = likelihood, np.arange(len(ends))
        free = np.broadcast_to(objective.low < objective.high, ends.theta.shape)
        plain = ((ends.theta > objective.low) & (ends.theta < objective.high) | ~free).all(axis=1)
        plain &= is_peak(objective, ends, dataset_index, free) & ~ends.sharp & are_plenty(likelihood)
        plain &= ~shapeless(likelihood, ends.theta, dataset_index).any(axis=1)
        for steep in steep_shapes(likelihood, ends.theta, dataset_index).values():
            plain &= ~steep
        self.likelihood, self.ends = likelihood, ends[plain]
        self.dataset_index: Index = dataset_index[plain]
        self.loglik = (objective.loglik(ends.theta, dataset_index) if likelihood.has_prior else ends.value)[plain]
        self.covariance = DenseCurvature(ends.information, free).inverse()[plain]

    def optimum(self, peak: int, rows: Rows) -> Optimum:
        """One of them, on its own rows."""
        own, ends, size = self.likelihood.on(rows), self.ends, self.likelihood.transform.size
        return Optimum(
            own,
            ends.theta[peak],
            float(ends.value[peak]),
            float(self.loglik[peak]),
            ends.information[peak],
            self.covariance[peak],
            np.zeros(size, dtype=bool),
            np.empty((size, 0)),
        )

    @np.errstate(all="ignore")
    def parameters(self) -> tuple[Array, Array]:
        """The estimates and the standard errors of the user's parameters, each of shape (parameters, peaks)."""
        transform, theta = self.likelihood.transform, self.ends.theta
        covariance = transform.jvp(theta, transform.jvp(theta, self.covariance).swapaxes(1, 2))
        return transform.constrain(theta).T, np.sqrt(covariance.diagonal(0, 1, 2)).T

    @np.errstate(all="ignore")
    def derived(self) -> tuple[Array, Array]:
        """The same for the derived quantities, by the delta method."""
        likelihood, theta = self.likelihood, self.ends.theta
        exprs = [likelihood.transform.rewrite(expr) for expr in likelihood.model.derived.values()]
        slopes = (likelihood.jacobian(expr, theta)[:, 0] for expr in exprs)
        variances = [np.einsum("bi,bij,bj->b", slope, self.covariance, slope) for slope in slopes]
        return likelihood.evaluate(exprs, theta)[..., 0], np.sqrt(variances).reshape(len(exprs), len(theta))
