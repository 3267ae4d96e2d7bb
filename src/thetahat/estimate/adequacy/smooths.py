"""Whether a smooth has enough knots for the curve that the data show."""

import numpy as np

from thetahat.engine.graph import gather
from thetahat.findings import Finding
from thetahat.language.covariance import standard_score
from thetahat.language.linear.formula import MOST_KNOTS
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.predictive import Predictive


def _effective_df(likelihood: LogLikelihood, predictive: Predictive, latent: str) -> float:
    """The sum, over a normal latent's levels, of the share of its variance that the data remove (Wood 2017, 6.1.2)."""
    model = likelihood.model
    law = model.latent_laws[latent].distribution.map(likelihood.transform.rewrite)
    leaves = (gather(latent, at) for at in range(model.latents[latent].size))
    scores = [score for leaf in leaves if (score := standard_score(leaf, law)) is not None]
    moments = predictive.expectations([*scores, *(score**2 for score in scores)], np.zeros(1, np.intp), rough=True)
    if moments is None:
        return np.nan
    mean, square = np.split(moments, 2)
    return float(np.sum(1 - (square - mean**2)))


def saturated_smooths(likelihood: LogLikelihood, predictive: Predictive) -> list[Finding]:
    """A finding for each smooth that is limited by its knots, and not by its penalty."""
    model = likelihood.model
    if not model.smooth_latents:
        return []
    from thetahat.numerics.splines import SATURATED  # slow to import

    found = []
    for smooth in (smooth for predictor in model.predictors.values() for smooth in predictor.smooths):
        if smooth.complete or smooth.latent not in model.latents:
            continue
        size = model.latents[smooth.latent].size
        used = _effective_df(likelihood, predictive, smooth.latent)
        if used > SATURATED * size:
            message = (
                f"{smooth.label} uses {used:.1f} of its {size} degrees of freedom, and may need more. "
                f"Give it more knots, as in {smooth.label[:-1]}, knots={min(2 * size, MOST_KNOTS)})."
            )
            found.append(Finding("misfit", (), message))
    return found
