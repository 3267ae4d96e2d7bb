"""`design`: the next measurements, chosen among candidates so that they tell the most."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.engine.graph import ONE
from thetahat.errors import DataError, FitError, ModelError, listing
from thetahat.estimate.status import Status
from thetahat.families.base import Distribution
from thetahat.families.traits import Event
from thetahat.findings import Finding, warn_of
from thetahat.fitting.result import Fit
from thetahat.language.functions import Functions
from thetahat.language.new_rows import positions
from thetahat.language.own_families import Families, with_families
from thetahat.likelihood.information.expected import expected_information, row_information
from thetahat.likelihood.terms import TermSum
from thetahat.numerics.arrays import Array
from thetahat.numerics.blas import eigh
from thetahat.numerics.curvature import conditional_errors
from thetahat.options import check_seed, whole_number
from thetahat.plain import plain
from thetahat.result import Result
from thetahat.studies.censoring import Censoring, state_like
from thetahat.studies.exchange import ExchangeSearch
from thetahat.studies.information import check_size, checked
from thetahat.studies.precision import Precision, parameter_gradients, standard_errors, target_gradients
from thetahat.studies.setting import Setting, needed_columns, setting
from thetahat.tables import Table
from thetahat.tables.cells import is_plain, number_label
from thetahat.tables.data import header_of

MAX_RUNS = 10_000
MAX_CELLS = 30_000_000  # candidates × parameters
_MAX_WORK = 50_000_000_000
_USE = "An optimal design"


@dataclass(frozen=True, eq=False, repr=False)
class Design(Result):
    """The chosen measurements, and the precision that they bring. `setting` is internal."""

    _exported = ("model", "criterion", "targets", "runs", "indices", "se_before", "se", "efficiency", "findings")

    setting: Setting
    #: "D" (the volume of the covariance), "A" (the sum of the parameters' variances) or "target".
    criterion: str
    targets: tuple[str, ...]
    #: Each run's position among the candidates, counted from 0.
    indices: tuple[int, ...]
    #: Name -> the standard error to expect without the runs, and with them. Infinite where it is not determined.
    se_before: dict[str, float]
    se: dict[str, float]
    #: The criterion's variance if the runs were spread evenly over all the candidates, over that of this design.
    efficiency: float
    #: For each candidate, the share by which one more run there would shrink that variance. NaN for an empty cell.
    gains: Array
    findings: tuple[Finding, ...] = ()

    @property
    def model(self) -> str:
        """The model text."""
        return self.setting.likelihood.model.text

    @property
    def runs(self) -> int:
        """The number of measurements."""
        return len(self.indices)

    @cached_property
    def covariates(self) -> tuple[str, ...]:
        """The candidates' columns that the model uses."""
        names = self.setting.dataset.table.names
        used = [header_of(name) for name in needed_columns(self.setting.likelihood.model)]
        found = [
            name if name in names else next((x for x in names if x.casefold() == name.casefold()), None)
            for name in used
        ]
        return tuple(dict.fromkeys(filter(None, found)))

    def cells(self, name: str) -> Array | list[str | None]:
        """Internal: a column of the candidates, as numbers or else as labels."""
        table = self.setting.dataset.table
        if table.is_numeric(name) and not _holds_ids(table, name):
            return table.numbers(name)
        codes, labels = table.labels(name)
        return [labels[code] if code >= 0 else None for code in codes]

    def _chosen(self) -> dict[str, Any]:
        names, place = self.setting.dataset.table.names, "index"
        while place in names:
            place += "_"
        columns = {name: self.cells(name) for name in names}
        return {place: list(self.indices)} | {name: [x[i] for i in self.indices] for name, x in columns.items()}

    def table(self) -> Any:
        """A frame with a row for each run: its `index` among the candidates, and all of their columns."""
        return self.setting.dataset.table.frame(self._chosen())

    def to_dict(self) -> dict[str, Any]:
        """The attributes, and the table's columns under "table", as plain values that strict JSON can hold."""
        return super().to_dict() | {"table": plain(self._chosen())}

    def plot(self, ax: Any = None) -> Any:
        """A matplotlib figure: the chosen runs among the candidates, and what one more would gain at each."""
        from thetahat.report.planning_plots import plot_design

        return plot_design(self, ax)

    def _text(self) -> str:
        from thetahat.report.planning_text import design_text

        return design_text(self)


def _holds_ids(table: Table, name: str) -> bool:
    """Whether a column's whole numbers would change as floats, as 007 and a 19-digit code would."""
    values = table.numbers(name)
    if (values > np.floor(values)).any():
        return False
    return any(is_plain(label) and label != number_label(repr(float(label))) for label in table.labels(name)[1])


def design(
    model: str | Fit,
    candidates: object,
    runs: int = 1,
    target: str | Sequence[str] | None = None,
    *,
    criterion: str | None = None,
    repeats: bool | None = None,
    at: Mapping[str, float] | None = None,
    data: object = None,
    censoring: Censoring = None,
    bins: Sequence[float] | None = None,
    fixed: Mapping[str, float] | None = None,
    functions: Functions | None = None,
    seed: int = 0,
    families: Families | None = None,
) -> Design:
    """Choose the measurements that shrink the variance of the estimates most, at the fitted or guessed values.

    Args:
        model: A fit, whose rows count as already measured, or a model text with `at`.
        candidates: A table of covariates, with a row for each measurement that could be made.
        runs: How many to choose.
        target: A parameter or expression whose variance is to be least, or several, for the sum of their variances.
        criterion: Without a target, "D" (the default) for the covariance's determinant or "A" for its trace.
        repeats: Whether a candidate may be chosen again. By default it may, but for the fit of a classifier.
        at: Guessed values of the parameters.
        data: With a model text, the covariates of rows that are already measured.
        censoring: The time at which new values are right-censored, a column of such times, or a pair (low, high).
        bins: The edges of the bins in which new values are counted.
        fixed: Parameters that are known, with their values.
        functions: Python functions that the text calls, by name.
        families: The user's own families, by name: see `family`.
        seed: Seeds the search's random starts.

    Raises:
        ModelError: The text or an option is wrong.
        DataError: The candidates cannot be read.
        FitError: The information does not exist, or no choice of candidates determines what is asked for.
    """
    functions = with_families(functions, families)
    runs = whole_number(runs, "runs", MAX_RUNS)
    kind, targets = _read_criterion(criterion, target)
    rng = np.random.default_rng(check_seed(seed))
    if candidates is None:
        raise DataError("candidates is a table of covariates, with a row for each measurement that could be made.")
    if isinstance(model, Fit):
        _check_fit(model, data)
    found = setting(model, at, None, candidates, fixed=fixed, functions=functions)
    check_size(found)
    if found.likelihood.has_random_size:
        raise FitError("The events of extended happen, and cannot be chosen. Use th.information, or choose among bins.")
    if not found.likelihood.factorises:
        raise FitError(
            "Dependent rows, such as those that share a latent, do not add their information one by one, so they "
            "cannot be chosen that way. Compare whole designs with th.information(model, at=..., data=...)."
        )
    known = _known(model, found, data, censoring, bins)
    if isinstance(model, Fit) and censoring is None and bins is None:
        found = replace(found, likelihood=state_like(found.likelihood, model.dataset.rows))
    found = found.censored(censoring, bins)
    if repeats is None:
        labels = all(_is_label(factor.distribution) for factor in found.likelihood.observations if factor.by_row)
        repeats = not (isinstance(model, Fit) and labels)
    result = _design(found, known, kind, targets, runs, bool(repeats), rng)
    warn_of(result.findings)
    return result


def _is_label(distribution: Distribution) -> bool:
    trials = distribution.binomial_trials()
    return distribution.event is Event.LABEL or (trials is not None and trials.n is ONE)


def _read_criterion(criterion: object, target: object) -> tuple[str, tuple[str, ...]]:
    if criterion is not None and str(criterion).upper() not in ("D", "A"):
        raise ModelError(f'criterion is "D" or "A", not {criterion!r}.')
    if target is None:
        return str(criterion or "D").upper(), ()
    if str(criterion).upper() == "D":
        raise ModelError('criterion="D" concerns all the parameters. Leave it out to design for a target.')
    targets = tuple(target) if isinstance(target, list | tuple) else (target,)
    if not targets:
        raise ModelError("target is empty. Name a parameter or an expression, or leave it out.")
    return "target", targets


def _check_fit(fit: Fit, data: object) -> None:
    if data is not None:
        raise ModelError("A fit's own rows are those already measured, so data goes only with a model text.")
    if fit.optimum.has(Status.SEPARATED):
        raise FitError(
            "The fit's estimates are infinite, as a predictor splits the outcomes, so they cannot guide a design. "
            'Fit with prior="jeffreys".'
        )


def _known(model: str | Fit, found: Setting, data: object, censoring: object, bins: object) -> Array:
    """The information at hand: that of the rows already measured, outside measurements, and the text's priors."""
    likelihood, theta = found.likelihood, found.theta[None]
    if isinstance(model, Fit):
        made = model.optimum.likelihood
    elif data is not None:
        made = found.on(data).censored(censoring, bins).likelihood
    else:
        made = likelihood.with_observations(factor for factor in likelihood.observations if not factor.by_row)
    total = expected_information(made, theta)[0]
    if likelihood.priors:
        source = made if isinstance(model, Fit) else likelihood
        terms = [source.transformed.prior_term(name) for name in likelihood.priors]
        _, score, curvature = TermSum(terms, likelihood.transform).value_grad_hess(theta)
        written = np.nan_to_num(curvature[0] + np.diag(score[0] * likelihood.transform.logged))
        unit = conditional_errors(written)
        values, vectors = eigh(written * unit * unit[:, None])
        total += (vectors * np.maximum(values, 0)) @ vectors.T / unit / unit[:, None]
    return found.within_free(total)


def _design(
    found: Setting,
    known: Array,
    kind: str,
    targets: tuple[str, ...],
    runs: int,
    repeats: bool,
    rng: np.random.Generator,
) -> Design:
    likelihood = found.likelihood
    count = likelihood.rows.size
    if runs > count and not repeats:
        raise ModelError(f"runs is {runs}, but there are {count} candidates. Ask for fewer, or give repeats=True.")
    if count * len(found.theta) > MAX_CELLS:
        raise DataError(f"Candidates × parameters may be at most {MAX_CELLS:,}. Offer a sample of the candidates.")
    factors = row_information(likelihood, found.theta, likelihood.rows) * found.free
    flat = factors.reshape(-1, len(found.theta))
    if not np.isfinite(flat).all():  # the whole matrix shows why
        checked(found, expected_information(likelihood, found.theta[None])[0], _USE)
    even = Precision(found, checked(found, known + flat.T @ flat * runs / count, _USE))
    gradients = target_gradients(found, targets) if targets else parameter_gradients(found)
    names = targets or found.names
    lost = even.undetermined(names, gradients)
    if lost:
        raise FitError(
            f"No choice among these candidates determines {listing(lost)}. Offer candidates that differ more, "
            "remove a parameter, or name a target that they do determine."
        )
    if not gradients.any():
        raise ModelError(f"{listing(names)} depends on no free parameter, so there is no variance to shrink.")
    root = even.root
    exchange = ExchangeSearch(root.T @ known @ root, factors @ root, None if kind == "D" else gradients @ root, repeats)
    if runs * exchange.work > _MAX_WORK:
        raise ModelError(f"Choosing {runs:,} of {count:,} candidates would take too long. Offer a sample of them.")
    chosen = exchange.choose(runs, rng)

    added = factors[chosen].reshape(-1, len(found.theta))
    before, after = Precision(found, known), Precision(found, known + added.T @ added)
    matrix = exchange.matrix(chosen.tolist())
    power = len(exchange.base) if kind == "D" else 1
    efficiency = math.exp((exchange.loss(np.eye(len(matrix))) - exchange.loss(matrix)) / power)
    findings = found.findings
    lost = after.undetermined(names, gradients)
    if lost:
        message = f"{runs} {'runs' if runs > 1 else 'run'} cannot determine {listing(lost)}. Ask for more runs."
        findings += (Finding("too_few_data", lost, message, grave=True),)
        efficiency = math.nan
    places = positions(found.dataset)
    gains = np.full(found.dataset.table.size, np.nan)
    gains[places] = -np.expm1(-exchange.gains(matrix) / power)
    gains.flags.writeable = False
    shown = [name for name in dict.fromkeys([*found.likelihood.model.derived, *targets]) if name not in found.names]
    errors = standard_errors(before, shown), standard_errors(after, shown)
    return Design(found, kind, targets, tuple(places[chosen].tolist()), *errors, efficiency, gains, findings)
