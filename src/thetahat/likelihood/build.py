"""Which kind of log-likelihood a model has."""

from __future__ import annotations

from thetahat.engine import levels
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.language.model import Model
from thetahat.language.steps import depends_on_past, uses_order
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.events import check_processes
from thetahat.likelihood.levels import LevelSum
from thetahat.likelihood.rows import RowSum
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.bordered import MOST_DENSE, fits_densely


def make_likelihood(
    model: Model, rows: Rows, *, priors: bool = True, jeffreys: bool = False, joint: bool = False
) -> LogLikelihood:
    """The log-likelihood of a model on rows. The rarer kinds are imported on first use.

    Args:
        model: The model.
        rows: The rows, which also settle the coordinates.
        priors: Whether to add the priors of the text.
        jeffreys: Whether to give the other parameters Jeffreys' prior.
        joint: Whether the latents are coordinates, as for a sampler. Otherwise they are integrated out.
    """
    check_processes(model, rows)
    if jeffreys and depends_on_past(model):
        raise ModelError('Jeffreys\' prior is not known for a series. Write priors in the text, or use prior="flat".')
    if jeffreys:  # a correlation matrix is bounded, and keeps the uniform prior that it has in a posterior
        model = model.with_uniform_correlations()
    transformed = TransformedModel.of(model, rows, priors=priors, joint=joint)
    is_plain = not (joint or jeffreys or model.matrices or model.processes or model.latents or depends_on_past(model))
    if is_plain and transformed.transform.size >= levels.MANY_LEVELS:
        by_level = LevelSum(transformed, rows)
        if by_level.blocks is not None and fits_densely(len(by_level.blocks.border), by_level.blocks.size):
            return by_level
    check_dense(model)
    if model.matrices:
        from thetahat.likelihood.known_covariance import KnownCovariance

        if jeffreys:
            raise ModelError('Jeffreys\' prior is not offered with a known covariance matrix. Use prior="flat".')
        return KnownCovariance.of(transformed, rows)
    if jeffreys:
        from thetahat.likelihood.jeffreys.likelihood import with_jeffreys

        if (penalised := with_jeffreys(transformed, rows)) is not None:
            return penalised
    if model.processes and not joint:
        from thetahat.likelihood.processes.likelihood import ProcessLikelihood

        return ProcessLikelihood.of(transformed, rows)
    if model.latents and not joint:
        from thetahat.likelihood.marginal.likelihood import MarginalLikelihood

        return MarginalLikelihood.of(transformed, rows)
    if depends_on_past(model) or (model.processes and uses_order(model)):
        from thetahat.likelihood.series.likelihood import SeriesLikelihood

        return SeriesLikelihood(transformed, rows)
    return RowSum(transformed, rows)


def check_dense(model: Model) -> None:
    """Refuse a model that has too many parameters for a dense information matrix."""
    count = sum(unknown.size for unknown in model.parameters.values())
    if not fits_densely(count, count):
        raise ModelError(
            f"The model has {count:,} parameters, and the limit is {MOST_DENSE:,}. Only a fit to independent rows in "
            "memory can have more, by ML or with priors in the text, and only if nearly all are the levels of one "
            "column. Make the levels latent (u[group] ~ normal(0, tau)), or fit the groups apart with fit_each."
        )
