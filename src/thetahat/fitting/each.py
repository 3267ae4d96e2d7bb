"""`fit_each`: one model fitted to each group of a table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from thetahat.errors import DataError, listing
from thetahat.findings import Finding, all_clear, warn
from thetahat.fitting.batches import FitOptions, GroupEstimates, fit_groups
from thetahat.fitting.group_dicts import unremarkable_dicts
from thetahat.fitting.result import Fit
from thetahat.fitting.summary import GroupSummary
from thetahat.language.functions import Functions
from thetahat.language.own_families import Families, with_families
from thetahat.numerics.arrays import Index
from thetahat.result import Result
from thetahat.tables import Table, make_frame, read
from thetahat.tables.data import find_column, ranks_in
from thetahat.tables.matrices import Matrices, with_matrices
from thetahat.work import Workers


def fit_each(
    model: str,
    data: object,
    by: str | Sequence[str],
    *,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    weights: str | None = None,
    functions: Functions | None = None,
    method: str | None = None,
    prior: str | None = None,
    seed: int = 0,
    workers: Workers = None,
    search: str = "auto",
    matrices: Matrices | None = None,
    families: Families | None = None,
) -> Fits:
    """Fit the model to each group of rows that share a label in the column `by`, or in each of several columns.

    The other options are those of `fit`. A group whose data are bad gets NaN estimates and a grave finding.
    With search="thorough", every group gets a thorough search of its own.
    """
    functions = with_families(functions, families)
    table = read(with_matrices(data, matrices))
    headers = tuple(find_column(table, name, "by") for name in (by if isinstance(by, list | tuple) else [by]))
    groups = _groups(table, headers)
    options = FitOptions(model, headers, start, fixed, weights, functions, method, prior, seed, search)
    found = fit_groups(options, table, groups, workers)
    unlabelled = table.size - sum(map(len, groups.values()))
    ordered = {label: found[label] for label in groups}
    shown = _in_own_order(table, headers, groups)
    fits = Fits(headers, ordered, unlabelled, table.kind, table.notes, table.findings(headers), shown)
    if doubtful := [label for label in groups if isinstance(fit := found[label], Fit) and not fit.ok]:
        message = f"{len(doubtful)} of {len(fits)} groups have a grave finding: {listing(doubtful)}."
        warn(message)
    return fits


def _groups(table: Table, headers: Sequence[str]) -> dict[str, Index]:
    """Label -> rows. The labels of several columns are joined by slashes."""
    if not headers:
        raise DataError("by names no column.")
    labelled = [table.labels(header) for header in headers]
    codes = np.array([codes for codes, _ in labelled])
    order = np.lexsort(codes[::-1])
    if not len(order := order[(codes[:, order] >= 0).all(axis=0)]):
        raise DataError(f"No row has a label in {listing(headers)}.", headers[0])
    firsts = np.flatnonzero(np.diff(codes[:, order], prepend=-1).any(axis=0))
    names = ([levels[code] for code in codes[order[firsts]].tolist()] for codes, levels in labelled)
    runs = (order[first:last] for first, last in pairwise([*firsts.tolist(), len(order)]))
    groups = dict(zip(map("/".join, zip(*names, strict=True)), runs, strict=True))
    if len(groups) < len(firsts):
        raise DataError(f"The labels of {listing(headers)} hold slashes, so joined labels would clash.", headers[0])
    return groups


def _in_own_order(table: Table, headers: Sequence[str], groups: Mapping[str, Index]) -> tuple[int, ...]:
    """The positions of the groups, sorted as ordered categoricals declare. It is empty if there are none."""
    if not any(map(table.order, headers)):
        return ()
    firsts = [rows[0] for rows in groups.values()]
    labelled = [(*table.labels(header), table.order(header)) for header in headers]
    return tuple(np.lexsort([ranks_in(levels, order)[codes[firsts]] for codes, levels, order in labelled[::-1]]))


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Result, Mapping[str, Fit]):
    """Group label -> Fit. Labels are text, and `fits[3]` finds the group "3"."""

    by: tuple[str, ...]
    _fits: dict[str, Fit | GroupEstimates]
    #: The number of rows left out for having no label.
    unlabelled: int
    _kind: str
    #: Which lines of the file were not data.
    notes: tuple[str, ...] = ()
    data_findings: tuple[Finding, ...] = ()
    #: Internal: the groups' positions in the order in which to draw them, if that is not their own.
    drawing_order: tuple[int, ...] = ()

    def __getitem__(self, label: object) -> Fit:
        key = "/".join(map(_spelt, label if isinstance(label, tuple) else (label,)))
        found = self._fits[key]
        if isinstance(found, GroupEstimates):
            found = self._fits[key] = found.fit(key)
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @cached_property
    def summary(self) -> GroupSummary:
        """Internal: all groups' estimates, without the cost of a Fit for each."""
        return GroupSummary(self._fits)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """Those about the data and each group's optimum. A group's own `findings` add misfit, outliers and ties."""
        return self.data_findings + tuple(
            Finding(f.kind, f.names, f"{label}: {f.message}", f.grave)
            for label, fit in self._fits.items()
            if not isinstance(fit, GroupEstimates)
            for f in fit.optimum.findings
        )

    def table(self) -> Any:
        """A frame with a row per group: its label, n, each estimate and its error (`name_se`), loglik, ok, findings."""
        summary = self.summary
        columns: list[tuple[str, Any]] = [("/".join(self.by), list(self)), ("n", summary.n)]
        for name, estimates in summary.estimate.items():
            columns += [(name, estimates), (f"{name}_se", summary.se[name])]
        columns += [("loglik", summary.loglik), ("ok", [not own or all_clear(own) for own in summary.findings])]
        columns.append(("findings", [", ".join([finding.kind for finding in own]) for own in summary.findings]))
        unique: dict[str, Any] = {}
        for name, values in columns:
            while name in unique:  # a parameter called n, say
                name += "_"
            unique[name] = values.copy()
        return make_frame(unique, self._kind)

    def to_dict(self) -> dict[str, Any]:
        """Plain values: for each group what `Fit.to_dict` gives, less the intervals, which are computed on demand."""
        quick = unremarkable_dicts(self._fits, self.summary)
        fits = {label: quick.get(label) or self[label].to_dict(intervals=False) for label in self}
        of_data = {"notes": list(self.notes), "findings": [finding.to_dict() for finding in self.data_findings]}
        return {"by": list(self.by), "fits": fits, "unlabelled": self.unlabelled, "ok": self.ok} | of_data

    def plot(self) -> Any:
        """A matplotlib figure of each estimate across the groups, with bars of two standard errors."""
        from thetahat.report.groups import plot_groups

        return plot_groups(self)

    def _text(self) -> str:
        from thetahat.report.groups import groups_text

        return groups_text(self)


def _spelt(label: object) -> str:
    """A label as a table spells it."""
    if isinstance(label, bool | np.bool_):
        return str(label).lower()
    return str(int(label)) if isinstance(label, float | np.floating) and float(label).is_integer() else str(label)
