"""`rank`: compare every family that suits the values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.families import FAMILIES
from thetahat.findings import Finding, warn_of
from thetahat.fitting.result import Fit
from thetahat.selection.candidates import Candidate
from thetahat.selection.choice import Choice, in_order
from thetahat.selection.compare import choose
from thetahat.selection.folds import Splitting
from thetahat.selection.scoring import BAYESIAN, CRITERIA, Entry, Scorer, check_criterion
from thetahat.selection.suitable import Variable
from thetahat.tables import read
from thetahat.tables.data import find_column
from thetahat.work import Workers

#: A family that takes the units for granted is listed only if it is this close to the best.
_IN_THE_RUNNING = 10.0
#: A mixture's component needs this many observations for each of its parameters, its weight included.
_PER_PARAMETER = 3


def rank(
    data: object,
    column: str | None = None,
    *,
    criterion: str = "bic",
    weights: str | None = None,
    truncated: tuple[float | str | None, float | str | None] | None = None,
    counts: bool | None = None,
    trials: int | str | None = None,
    shifted: bool = False,
    mixtures: bool = False,
    families: Sequence[str] | None = None,
    seed: int = 0,
    workers: Workers = None,
    search: str = "auto",
) -> Choice:
    """Fit every family that suits the values by maximum likelihood, and put the families in order of merit.

    Args:
        data: A 1-D array, or a path, a frame or a dict of columns.
        column: Needed if there are several: a name, or the left side of a `~` such as "censored(t, event)",
            "between(lo, hi)" or "rounded(y, 0.5)".
        criterion: "aic", "aicc", "bic", "mdl", "cv" or "holdout".
        weights: A column of whole numbers that say how often each row occurred.
        truncated: (low, high), outside which a value would not be in the data. Each is a number, a column or None.
        counts: Whether to rank families of counts rather than continuous ones. By default the values decide.
        trials: The number of trials behind each count, or its column. It brings in the binomial families.
        shifted: Also try positive families with a free threshold.
        mixtures: Also try mixtures of two members of a family.
        families: The families to try, instead of all that suit.
        seed: Seeds the searches, the folds and the tests of fit.
        workers: A number of threads, an executor or a Dask client, to share the families among.
        search: "thorough" tries several times as many starts for each family.

    Raises:
        ModelError: An option is wrong.
        DataError: The data cannot be read, or can come from none of the families.
    """
    criterion = check_criterion(criterion, tuple(name for name in CRITERIA if name not in BAYESIAN))
    table = read(data)
    weights = None if weights is None else find_column(table, weights, "weights")
    variable = Variable(table, column, weights, truncated, trials, counts)
    texts = variable.models(families, shifted, mixtures)
    candidates = [Candidate(name, text, weights=weights) for name, text in texts.items()]
    splitting = Splitting.read(table, criterion, None, None, None, None)
    choice = choose(candidates, table, Scorer(criterion, seed, thorough=False, search=search), splitting, workers)
    by_name = {entry.name: entry for entry in choice.entries}
    choice = replace(choice, entries=in_order(_without_spike(by_name[name]) for name in texts))
    behind = choice.differences
    own_units = [] if families else [name for name, family in FAMILIES.items() if family.has_own_units]
    unlisted = [name for name in own_units if not behind.get(name, np.inf) < _IN_THE_RUNNING]
    entries = tuple(entry for entry in choice.entries if entry.name not in unlisted)
    choice = replace(choice, entries=entries, ranked=True, notes=variable.notes)
    if not choice.ok:
        warn_of(choice.findings)
    return choice


def _without_spike(entry: Entry) -> Entry:
    """Rule out a mixture of densities that owes its likelihood to a spike on a few close values."""
    fit = entry.result
    if not (entry.eligible and isinstance(fit, Fit)):
        return entry
    distribution = fit.optimum.likelihood.model.observations[0].distribution
    components = distribution.mixture_components()
    if distribution.discrete or not components:
        return entry
    weight = fit.estimate[fit.names[0]]
    size = fit.n * min(weight, 1 - weight)
    if size >= _PER_PARAMETER * (entry.parameters + 1) / len(components):
        return entry
    message = f"One component rests on about {size:.1f} values, too few to tell it from a chance cluster."
    return entry.noting(Finding("too_few_data", fit.names[:1], message, grave=True))
