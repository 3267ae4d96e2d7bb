"""An audit's options, checked: the model, the source of the data and the true values, at each n."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thetahat.errors import DataError, FitError, ModelError, listing, suggestion
from thetahat.estimate.status import Status
from thetahat.findings import Finding
from thetahat.fitting.result import Fit
from thetahat.language.binder import bind
from thetahat.language.functions import Functions
from thetahat.language.new_rows import positions
from thetahat.language.prepare import model_text
from thetahat.likelihood.events import processes
from thetahat.likelihood.simulation import MAX_ROWS
from thetahat.options import check_seed, whole_number
from thetahat.studies.audits.closest import closest
from thetahat.studies.audits.simulation import Simulation, SimulationSpec
from thetahat.studies.setting import Setting, covariate_order, setting
from thetahat.tables import read

MAX_REPS = 1_000_000
MAX_SIZES = 50
MAX_SIMULATED = 10**10
MAX_KEPT = 50_000_000
_DEFAULT_N = 15
#: Without covariates the closest member does not depend on n, and is sought on data sets of this size.
_PILOT_N = 100


@dataclass(frozen=True)
class AuditPlan:
    """The specifications of the model and of any other source, for each n in rising order."""

    specs: dict[int, tuple[SimulationSpec, SimulationSpec | None]]
    reps: int
    seed: int
    #: The kind of frame that came in, and its headers.
    kind: str
    headers: tuple[str, ...]
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]

    @property
    def texts(self) -> tuple[str, str | None]:
        """The model and the true model."""
        spec, source = next(iter(self.specs.values()))
        return spec.model.text, None if source is None else source.model.text

    def check_memory(self, numbers: int) -> None:
        """Refuse to keep too many results, given their number for each replicate."""
        total = numbers * self.reps * len(self.specs)
        if total > MAX_KEPT:
            raise ModelError(
                f"The audit would keep {total:,} numbers, and the limit is {MAX_KEPT:,}. "
                "Name fewer targets, or lower reps."
            )


def named(given: object, option: str) -> dict[str, Any]:
    """Name -> method, from a dict, a list, or one method."""
    if isinstance(given, Mapping):
        pairs = [(f"{name:.6g}" if isinstance(name, float) else str(name), x) for name, x in given.items()]
    else:
        listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        pairs = [(x if isinstance(x, str) else getattr(x, "__name__", repr(x)), x) for x in listed]
    if len(found := dict(pairs)) < len(pairs):
        raise ModelError(f"Two of the {option} have the same name. Give a dict of name -> method.")
    return found


def _sizes(n: object) -> list[int | None]:
    if n is None:
        return [None]
    listed = list(n) if isinstance(n, list | tuple | range) or np.ndim(n) == 1 else [n]  # type: ignore[call-overload, arg-type]
    if not 1 <= len(listed) <= MAX_SIZES:
        raise ModelError(f"n is a number of rows, or a list of 1 to {MAX_SIZES} of them, not of {len(listed)}.")
    return [*sorted({whole_number(size, "n", MAX_ROWS) for size in listed})]


def _expected_events(found: Setting) -> int:
    """The rows that stand for an average data set, by which the work is planned."""
    means = [expected for _, expected in processes(found.likelihood.observations)]
    return max(1, round(float(found.likelihood.evaluate(means, found.theta[None]).sum())))


def _stem(name: object) -> str:
    return str(name).partition("[")[0]


def _within(text: str, values: Mapping[str, float] | None, functions: Functions | None) -> dict[str, float]:
    """The values of a text's own parameters."""
    words = bind(model_text(text, None, (), functions), None).unknowns
    return {name: value for name, value in (values or {}).items() if name in words or _stem(name) in words}


def make_plan(
    model: str | Fit,
    truth: Mapping[str, float] | None,
    true_model: str | None,
    n: object,
    data: object,
    reps: int,
    seed: int,
    limits: tuple[object, object],
    fixed: Mapping[str, float] | None,
    weights: str | None,
    functions: Functions | None,
) -> AuditPlan:
    """`limits` are the options censoring and bins."""
    seed = check_seed(seed)
    reps = whole_number(reps, "reps", MAX_REPS, least=2)
    if truth is not None and not isinstance(truth, Mapping):
        raise ModelError("truth maps parameters' names to numbers, as in {'mu': 1.0}.")
    if isinstance(model, Fit):
        _check_fit(model, truth, true_model)
    table = None if data is None else read(data)
    specs: dict[int, tuple[SimulationSpec, SimulationSpec | None]] = {}
    notes: list[str] = []
    sizes = _sizes(_DEFAULT_N if n is None and data is None and not isinstance(model, Fit) else n)
    for size in sizes[::-1]:
        spelt = size if table is None and not isinstance(model, Fit) else None
        options: dict[str, Any] = {"weights": weights, "functions": functions, "option": "truth"}
        found = setting(model, truth, spelt, table, fixed=fixed, unvalued=true_model is not None, **options)
        if found.likelihood.has_random_size:
            if n is not None or true_model is not None:
                raise ModelError("The yields of extended set the number of events, so it takes no n and no true_model.")
            size = found.n if table is not None or isinstance(model, Fit) else _expected_events(found)
        size = size or found.n
        source = order = None
        total = reps * sum(x or size for x in sizes)
        if total > MAX_SIMULATED:
            raise ModelError(
                f"That is {total:,} rows to simulate, and the limit is {MAX_SIMULATED:,}. Lower n or reps."
            )
        if true_model is not None:
            own = _within(true_model, truth, functions)
            other = setting(true_model, own, spelt, table, fixed=_within(true_model, fixed, functions), **options)
            if other.likelihood.has_random_size:
                raise ModelError("true_model has a fixed number of rows. Write mixture(...) in place of extended.")
            if table is not None and not np.array_equal(positions(found.dataset), positions(other.dataset)):
                raise DataError("Empty cells leave the model and true_model with different rows. Remove those rows.")
            order = None if table is None else covariate_order([found, other])
            source = SimulationSpec.of(other, size, order, *limits)
            if specs:
                values = next(iter(specs.values()))[0].values
                found = replace(found, theta=found.likelihood.transform.unconstrain(values))
            else:
                unvalued = SimulationSpec.of(found, size, order, *limits)
                found = _at_true_values(found, unvalued, source, truth or {}, own, seed, notes)
        specs[size] = SimulationSpec.of(found, size, order, *limits), source
    kind, headers = found.dataset.table.kind, found.dataset.table.names
    return AuditPlan(dict(sorted(specs.items())), reps, seed, kind, headers, tuple(notes), found.findings)


def _check_fit(fit: Fit, truth: object, true_model: str | None) -> None:
    if true_model is not None:
        raise ModelError("A fit is its own true model. For another one, give the model's text and its data.")
    if fit.optimum.has(Status.SEPARATED | Status.ON_SPIKE | Status.BAD_DATA) and not truth:
        kinds = listing(dict.fromkeys(finding.kind for finding in fit.optimum.findings if finding.grave))
        raise FitError(f"The fit has the finding {kinds}, so it has no values to simulate at. Give some in truth.")


def _at_true_values(
    found: Setting,
    model: SimulationSpec,
    source: SimulationSpec,
    truth: Mapping[str, float],
    used: Mapping[str, float],
    seed: int,
    notes: list[str],
) -> Setting:
    """The model at the values that its estimators should find: those of truth, and else of the closest member."""
    known = found.likelihood.model.parameters.keys() | {_stem(name) for name in found.likelihood.model.fixed}
    for name in truth:
        if name not in used and _stem(name) not in known:
            raise ModelError(f"truth names {name}, which neither model has.{suggestion(str(name), known)}")
    given = {name: value for name, value in truth.items() if _stem(name) in known}
    if missing := [label for label in found.names if label not in given and _stem(label) not in given]:
        if not (model.rows.columns or source.rows.columns):
            model, source = replace(model, n=_PILOT_N), replace(source, n=_PILOT_N)
        simulation = Simulation(model, source)
        theta, simulated = closest(simulation, np.random.default_rng(seed))
        values = simulation.model.likelihood.transform.constrain(theta)
        found = replace(found, theta=found.likelihood.transform.unconstrain(values))
        how = "simulation" if simulated else "quadrature"
        notes.append(f"The truth of {listing(missing)} is that of the model's KL-closest member, found by {how}.")
    return found.moved(given, "truth")
