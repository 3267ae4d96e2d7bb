"""A posterior as ArviZ holds one."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.engine.graph import column_names
from thetahat.errors import FitError
from thetahat.tables.data import codes_of

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

#: Draws × rows, past which the log-likelihood is left out.
_MOST_CELLS = 50_000_000


def _free(name: str) -> str:
    """A name that is none of the dimensions, which would take its place in silence."""
    return f"{name}_" if name in ("chain", "draw", "row") else name


def to_arviz(post: Posterior) -> Any:
    """The groups posterior, observed_data, constant_data and log_likelihood. A row of weight w stands w times."""
    try:
        arviz = import_module("arviz")
    except ImportError:
        raise FitError("to_arviz needs ArviZ. Install it: pip install 'thetahat[arviz]'") from None
    model, rows, draws = post.likelihood.model, post.likelihood.rows, dict(post.draws)
    coords, dims = {}, {}
    for name, unknown in post.likelihood.transform.parameters.items():
        if unknown.levels is not None:
            draws[name] = np.stack([draws.pop(label) for label in unknown.labels], axis=-1)
            header = model.index_columns[name][0]
            dims[_free(name)] = [f"{header}_level" if header in draws or header != _free(header) else header]
            coords[dims[_free(name)][0]] = list(unknown.levels)
    groups: dict[str, dict[str, Any]] = {}
    groups["posterior"] = {_free(name): x for name, x in draws.items() if name not in model.fixed}
    if post.n * len(post.theta) <= _MOST_CELLS:
        each = np.repeat(np.arange(rows.size), 1 if rows.weights is None else rows.weights.astype(np.intp))
        lines = [factor for factor in model.observations if factor.by_row]
        label = _free(", ".join(factor.label for factor in lines) or "data")
        stepwise = post.likelihood.stepwise
        terms = post.pointwise() if stepwise is None else stepwise.pointwise(post.theta)
        groups["log_likelihood"] = {label: terms[:, each].reshape(*post.outcome.theta.shape[:2], -1)}
        recorded = column_names([part for factor in lines for part in factor.parts])
        seen = {header for header in model.columns.values() if header in recorded or codes_of(header) in recorded}
        numbers = {header: rows.columns[header][each] for header in model.numeric_columns if header in model.headers}
        codes = {header: rows.columns[codes_of(header)][each].astype(np.intp) for header in model.label_columns}
        columns = {f"{header}_code" if header not in seen else header: x for header, x in codes.items()} | numbers
        groups["observed_data"] = {_free(header): x for header, x in columns.items() if header in seen}
        groups["constant_data"] = {_free(header): x for header, x in columns.items() if header not in seen}
        dims |= {name: ["row"] for name in [label, *map(_free, columns)]}
    groups = {name: group for name, group in groups.items() if group}
    if not arviz.__version__.startswith("0."):  # 1.0, for Python 3.12 and later, takes the groups as one mapping
        return arviz.from_dict(groups, coords=coords, dims=dims)
    return arviz.from_dict(**groups, coords=coords, dims=dims)
