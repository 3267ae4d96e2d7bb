"""Why a search found no parameter values at which the data are possible."""

import numpy as np

from thetahat.engine.graph import column_names, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import opaque_functions
from thetahat.errors import DataError, Error, FitError
from thetahat.estimate.search import plausible_points
from thetahat.language.factor import expressions_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.tables.data import Data


def why_impossible(likelihood: LogLikelihood, dataset: Data) -> Error:
    """The error to raise. It names the row, and the column, at fault if there is one."""
    points = plausible_points(likelihood, np.random.default_rng(0))[:8]
    hopeless = ~np.asarray(np.isfinite(likelihood.pointwise(points)).any(axis=0))
    hopeless = hopeless if len(hopeless) == likelihood.rows.size else np.ones(likelihood.rows.size, dtype=bool)
    exprs = expressions_of(likelihood.observations)
    failed = [function for function in opaque_functions(exprs) if function.failure is not None]
    for function in failed:
        if not function.has_returned:
            error = FitError(f"The function {function.name} failed wherever it was tried: {function.failure!r}")
            error.__cause__ = function.failure
            return error
    for node in walk(exprs):
        if node.by_row and not node.has_parameters and node.args:
            bad = hopeless & ~np.isfinite(data_values(node, likelihood.rows))
            if bad.any() and (headers := column_names([node])):
                need = f"{headers[0]} must be a value at which the model's {node.op.name} is finite"
                return dataset.error(need, headers[0], bad, likelihood.rows.columns[headers[0]])
    advice = (
        "Check the bounds and fixed values, and that each family's arguments can be in range; or give start values."
    )
    advice += "".join(f" At some values, {function.name} raised {function.failure!r}." for function in failed)
    if hopeless.any() and not hopeless.all():
        row = dataset.original(int(hopeless.argmax()))
        return DataError(f"No parameter values tried make {dataset.table.place(row)} possible. {advice}", row=row + 1)
    return FitError(f"No parameter values tried give the data a finite likelihood. {advice}")
