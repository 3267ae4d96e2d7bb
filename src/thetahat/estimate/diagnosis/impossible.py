"""Why a search found no parameter values at which the data are possible."""

import numpy as np

from thetahat.engine.graph import column_names, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.ode.states import solved_in
from thetahat.engine.opaque import opaque_functions
from thetahat.errors import DataError, Error, FitError
from thetahat.estimate.search import plausible_points
from thetahat.language.factor import expressions_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Mask
from thetahat.tables.data import Data

_ADVICE = "Check the bounds and fixed values, and that each family's arguments can be in range; or give start values."


def why_impossible(likelihood: LogLikelihood, dataset: Data) -> Error:
    """The error to raise. It names the row, and the column, at fault if there is one."""
    impossible = impossible_rows(likelihood)
    exprs = expressions_of(likelihood.observations)
    failed = [function for function in opaque_functions(exprs) if function.failure is not None]
    for function in failed:
        if not function.has_returned:
            error = FitError(f"The function {function.name} failed wherever it was tried: {function.failure!r}")
            error.__cause__ = function.failure
            return error
    for node in walk(exprs):
        if node.by_row and not node.has_parameters and node.args:
            bad = impossible & ~np.isfinite(data_values(node, likelihood.rows))
            if bad.any() and (headers := column_names([node])):
                need = f"{headers[0]} must be a value at which the model's {node.op.name} is finite"
                return dataset.error(need, headers[0], bad, likelihood.rows.columns[headers[0]])
    advice = _ADVICE + "".join(f" At some values, {each.name} raised {each.failure!r}." for each in failed)
    if solved_in(exprs):
        advice += " The solution of the differential equations may blow up, or take too many steps, before some times."
    if impossible.any() and not impossible.all():
        row = dataset.original(int(impossible.argmax()))
        return DataError(f"No parameter values tried make {dataset.table.place(row)} possible. {advice}", row=row + 1)
    return FitError(f"No parameter values tried give the data a finite likelihood. {advice}")


def impossible_rows(likelihood: LogLikelihood) -> Mask:
    """The rows that have no finite likelihood at any of a few plausible points. All, if rows are not the units."""
    points = plausible_points(likelihood, np.random.default_rng(0))[:8]
    impossible = ~np.asarray(np.isfinite(likelihood.pointwise(points)).any(axis=0))
    return impossible if len(impossible) == likelihood.rows.size else np.ones(likelihood.rows.size, dtype=bool)
