"""Rows that are the events of a Poisson process, so that their number is data too.

Given that number n, each row follows its factor. What remains is the term n·log(N) - N for N expected events, which
goes beside the sum over the rows as an outside measurement does.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import Expr, column
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.language.factor import Factor
from thetahat.language.model import Model
from thetahat.language.steps import depends_on_past
from thetahat.likelihood.terms import Term
from thetahat.numerics.arrays import Array


def processes(observations: Iterable[Factor]) -> list[tuple[Factor, Expr]]:
    """The factors of events, each with their expected number."""
    found = ((factor, factor.distribution.expected_events()) for factor in observations)
    return [(factor, expected) for factor, expected in found if expected is not None]


def check_processes(model: Model, rows: Rows) -> None:
    """Refuse what cannot go with a random number of rows."""
    found = processes(model.observations)
    if found and (model.latents or model.matrices or depends_on_past(model)):
        raise ModelError(
            "Unbinned extended needs independent events, so it takes no latents, order or covariance matrix. "
            "Bin the events, or write mixture(...) for their shape alone."
        )
    for at, (factor, _) in enumerate(found):
        for other, _ in found[:at]:
            if (other.describes(rows) & factor.describes(rows)).any():
                raise ModelError(
                    f"{other.label} and {factor.label} are of the same events, so only one line may count them. "
                    "Write mixture(...) for the other."
                )


def observed_numbers(observations: Iterable[Factor], rows: Rows) -> dict[str, Array]:
    """By the name of its column: each process's number of events in each data set.

    A subsample holds those of the whole table in such columns, so that its yields keep their meaning.
    """
    found = {}
    for factor, _ in processes(observations):
        name = f"#events {factor.label}"
        if name in rows.columns:
            found[name] = np.atleast_2d(rows.columns[name])[:, 0]
        else:
            found[name] = factor.counted(rows).counts(np.arange(rows.n_datasets)).sum(axis=1)
    return found


def count_terms(observations: Iterable[Factor], rows: Rows) -> list[Term]:
    """The log-likelihood of the numbers of events, without log(n!). There is no term if no rows are events."""
    observations = list(observations)
    terms = []
    for (_, expected), (name, numbers) in zip(
        processes(observations), observed_numbers(observations, rows).items(), strict=True
    ):
        formula = ops.times(column(name), ops.log(expected)) - expected
        terms.append(Term(formula, (), (), Rows(1, {name: numbers if len(numbers) == 1 else numbers[:, None]})))
    return terms
