"""`Choice`: models of one response in order of merit, with their weights."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.errors import FitError, listing
from thetahat.findings import Finding, all_clear
from thetahat.fitting.result import Fit
from thetahat.inference.intervals import Interval
from thetahat.plain import plain
from thetahat.resolution import CodeLength
from thetahat.result import Result
from thetahat.selection.adequacy import adequacy, poor_best
from thetahat.selection.scoring import Entry
from thetahat.tables.data import Data
from thetahat.tables.output import indexed_like

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior
    from thetahat.selection.averaging import Member

#: On the scale of -2·loglik: a difference that is rounding alone.
_EQUAL = 1e-4
#: On the same scale: a model this near the best has substantial support (Burnham and Anderson 2002).
_CLOSE = 2.0
#: How many leaders of a ranking are tested for goodness of fit.
TESTED = 3


def in_order(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Best first, then those that cannot win. Equal ones keep their order, so that rounding never decides."""
    listed = list(entries)
    level = -math.inf
    levels = {}
    for entry in sorted((entry for entry in listed if entry.eligible), key=lambda entry: entry.score):
        if entry.score >= level + _EQUAL:
            level = entry.score
        levels[entry] = level
    return tuple(sorted(listed, key=lambda entry: levels.get(entry, math.inf)))


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Result):
    """The outcome of `compare` or `rank`. The mappings are by model name, best first.

    A model with a grave finding comes last, with a weight of 0. `entries`, `dataset` and `notes` are internal.
    """

    criterion: str
    entries: tuple[Entry, ...]
    dataset: Data
    #: The number of rows left out because some model found an empty cell in them.
    dropped: int = 0
    #: How the rows were split, for cross-validation.
    splitting: str = ""
    #: Whether this is a ranking of families, whose leaders are tested for goodness of fit.
    ranked: bool = False
    notes: tuple[Finding, ...] = ()
    seed: int = 0

    @property
    def names(self) -> list[Any]:
        """The models, best first: the keys of a dict, the texts of a list, or the families."""
        return [entry.name for entry in self.entries]

    @property
    def best(self) -> Any:
        """The name of the best model, or None if no model can be trusted."""
        return self.entries[0].name if self.entries[0].eligible else None

    @property
    def n(self) -> int:
        """The number of rows common to all the models, counted with their weights."""
        return self.dataset.n

    @property
    def fits(self) -> dict[Any, Fit | Posterior]:
        """Each model's Fit, or its Posterior under "loo" and "evidence". One that could not be fitted is absent."""
        return {entry.name: entry.result for entry in self.entries if entry.result is not None}

    @property
    def scores(self) -> dict[Any, float]:
        """The criterion, lower being better: bits for "mdl", and -2 times a log-likelihood or the like otherwise."""
        return {entry.name: entry.score for entry in self.entries}

    @property
    def differences(self) -> dict[Any, float]:
        """Each score less the best one; NaN for a model that cannot win."""
        least = self.entries[0].score
        return {entry.name: max(entry.score - least, 0.0) if entry.eligible else math.nan for entry in self.entries}

    @property
    def se(self) -> dict[Any, float]:
        """The standard error of each difference, from paired losses or from sampling. NaN where there is none."""
        first = self.entries[0]

        def error(entry: Entry) -> float:
            if entry is first or not entry.eligible:
                return math.nan
            return 2 * entry.losses.error(first.losses) if entry.losses else math.hypot(entry.error, first.error)

        return {entry.name: error(entry) for entry in self.entries}

    @property
    def _deviance(self) -> float:
        """One unit of the score on the scale of -2·loglik."""
        return 2 * math.log(2) if self.criterion == "mdl" else 1.0

    @property
    def weights(self) -> dict[Any, float]:
        """Weights that add up to 1. Under "evidence" they are posterior probabilities, given equal prior ones."""
        odds = np.nan_to_num(np.exp(-self._deviance / 2 * np.array(list(self.differences.values()))))
        return dict(zip(self.names, (odds / (odds.sum() or 1)).tolist(), strict=True))

    @property
    def code_lengths(self) -> dict[Any, CodeLength]:
        """Under "mdl", the bits for the parameters, the latents and the errors."""
        return {entry.name: entry.bits for entry in self.entries if entry.bits}

    @property
    def leaders(self) -> list[Any]:
        """The best model and those that the data cannot tell from it: within 2, or within two standard errors."""
        behind, se = self.differences, self.se
        # One wild prediction makes a difference as uncertain as it is large, but a model that makes it is no leader.
        reach = {name: max(_CLOSE / self._deviance, min(2 * np.nan_to_num(se[name]), self.n)) for name in se}
        return list(takewhile(lambda name: behind[name] < reach[name], self.names))

    @cached_property
    def goodness(self) -> dict[Any, float]:
        """In a ranking, the p-value of a test of fit for each of the first three families."""
        tested = [entry for entry in self.entries[:TESTED] if self.ranked and entry.eligible]
        return {entry.name: adequacy(entry.result) for entry in tested if isinstance(entry.result, Fit)}

    @cached_property
    def _verdict(self) -> tuple[Finding, ...]:
        if self.best is None:
            cause = next((f for f in self.entries[0].findings if f.grave), Finding("too_few_data", (), ""))
            return (Finding(cause.kind, (), f"No model can be chosen. For {self.names[0]}: {cause.message}", True),)
        leaders = self.leaders
        if len(leaders) < 2:
            return ()
        simplest = min(self.entries[: len(leaders)], key=lambda entry: entry.parameters)
        advice = f" The simplest is {simplest.name}." if simplest.parameters < self.entries[0].parameters else ""
        message = f"The data cannot tell these apart: {listing(map(str, leaders), 6)}.{advice}"
        return (Finding("undecided", tuple(map(str, leaders)), message),)

    def _ruled_out(self) -> tuple[Finding, ...]:
        """A ranking tries families that nobody named, so it is no news that some of them fail."""
        out = [entry for entry in self.entries if not entry.eligible]
        if self.ranked or self.best is None or not out:
            return ()
        reasons = listing((f"{entry.name} ({entry.fault})" for entry in out), 6)
        message = f"The weights leave out {reasons}, so the best model is only the best of the rest."
        if better := [str(entry.name) for entry in out if entry.score < self.entries[0].score]:
            message += f" The score of {listing(better, 6)} is better, but cannot be trusted."
        return (Finding("ruled_out", tuple(str(entry.name) for entry in out), message),)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The doubts about the choice. Each model's own are in `table()` and `to_dict()`."""
        return (
            *self._verdict,
            *self._ruled_out(),
            *poor_best(self.goodness),
            *self.notes,
            *self.dataset.table.findings(),
        )

    @property
    def ok(self) -> bool:
        """Whether some model could be chosen."""
        return all_clear(self._verdict)

    def _members(self) -> list[Member]:
        if not self.ok:
            raise FitError(self._verdict[0].message)
        weights = self.weights
        return [(name, result, weights[name]) for name, result in self.fits.items() if weights[name] > 0]

    def predict(self, new: object = None, level: float = 0.95, *, response: str | None = None) -> Any:
        """As `Fit.predict`, for the mixture of the models. `parameter_variance` includes their disagreement."""
        from thetahat.selection.averaging import averaged_prediction

        return indexed_like(averaged_prediction(self._members(), new, level, response), new)

    def interval(self, target: str, level: float = 0.95, side: str = "both") -> Interval:
        """An interval that includes the doubt about the model, for a quantity that each model has."""
        from thetahat.selection.averaging import averaged_interval

        return averaged_interval(self._members(), target, level, side)

    def columns(self) -> dict[str, list[Any]]:
        """Internal: the numeric columns of `table`."""
        entries, nan = self.entries, math.nan
        found: dict[str, list[Any]] = {"parameters": [entry.parameters for entry in entries]}
        if self.criterion in ("loo", "evidence"):
            found["elpd" if self.criterion == "loo" else "log_evidence"] = [-entry.score / 2 for entry in entries]
        else:
            found["loglik"] = [entry.result.loglik if isinstance(entry.result, Fit) else nan for entry in entries]
        if self.criterion == "mdl":
            for part in ("parameters", "latents", "errors"):
                found[f"{part[:-1]}_bits"] = [getattr(entry.bits, part, nan) for entry in entries]
        by_name = {"score": self.scores, "difference": self.differences, "se": self.se, "weight": self.weights}
        if self.ranked:
            by_name["p_value"] = self.goodness
        return found | {key: [values.get(name, nan) for name in self.names] for key, values in by_name.items()}

    def table(self) -> Any:
        """A frame with a row for each model: name, parameters, loglik, score, difference, se, weight and findings."""
        numbers = {key: np.array(values, dtype=float) for key, values in self.columns().items()}
        findings = [" | ".join(f"{f.kind}: {f.message}" for f in entry.findings) for entry in self.entries]
        return self.dataset.table.frame({"name": list(map(str, self.names)), **numbers, "findings": findings})

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values that strict JSON can hold. `models` has each one's text and estimates."""
        keys = "criterion scores differences se weights code_lengths goodness n dropped findings ok"
        names = {"names": list(map(str, self.names)), "best": None if self.best is None else str(self.best)}
        found = names | {"leaders": list(map(str, self.leaders))} | {key: getattr(self, key) for key in keys.split()}
        return dict(plain(found | {"models": dict(map(_summary, self.entries))}))

    def plot(self, kind: str = "auto") -> Any:
        """A matplotlib figure: the "scores", or for a ranking by default the "leaders" against the data."""
        from thetahat.report.choice_plots import plot_choice

        return plot_choice(self, kind)

    def _repr_html_(self) -> str:
        from thetahat.report.choice import choice_html

        return choice_html(self)

    def _text(self) -> str:
        from thetahat.report.choice import choice_text

        return choice_text(self)


def _summary(entry: Entry) -> tuple[Hashable, dict[str, object]]:
    result = entry.result
    found: dict[str, object] = {}
    if isinstance(result, Fit):
        found = {"estimate": result.estimate, "loglik": result.loglik}
    elif result is not None:
        found = {"mean": result.mean}
    return entry.name, {"model": entry.text, "parameters": entry.parameters, **found, "findings": entry.findings}
