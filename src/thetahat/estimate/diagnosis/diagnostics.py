"""One climb's end as a Solution: which coordinates have errors, their covariance, and the findings about the rest."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from thetahat.engine.graph import GATHER, PARAMETER
from thetahat.estimate.diagnosis import messages
from thetahat.estimate.diagnosis.active import active_constraints
from thetahat.estimate.diagnosis.divergence import detect_divergence
from thetahat.estimate.diagnosis.regularity import SINGULAR, spike_coordinates
from thetahat.estimate.diagnosis.ridges import find_ridges
from thetahat.estimate.optimum import Optimum, affected
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.optimize.trust_region import OptimizeResult


def names_of(likelihood: LogLikelihood, coordinates: Mask) -> tuple[str, ...]:
    """The user's parameters that depend on the marked coordinates."""
    return tuple(likelihood.transform.labels[at] for at in np.flatnonzero(likelihood.transform.depends_on(coordinates)))


class OptimumDiagnostics:
    """Explores around one end. If `spike` marks no coordinate, `optimum` gives the verdict."""

    def __init__(self, likelihood: LogLikelihood, objective: LogLikelihood, end: OptimizeResult) -> None:
        self.likelihood, self.objective, self.free = likelihood, objective, objective.low < objective.high
        self.touching = active_constraints(likelihood, objective, end) if end.converged[0] else []
        self.rough = self._marked("limit", "edge", "kink", "bend", "shape")
        self.curvature = objective.score_outer_product(end.theta)[0] if self.rough.any() else end.information[0]
        stepping = self._marked("kink") & (np.diag(self.curvature) == 0)
        scored = self._inside(end) & ~self._marked("limit", "edge", "shape") & ~stepping  # set by their scores alone
        self.ridges = find_ridges(likelihood, objective, end.theta[0], self.curvature, scored)
        found = detect_divergence(objective, end, likelihood.transform.logged, self.rough | self.ridges.pinned)

        self.end, self.theta, self.diverging = found.end, found.end.theta[0], found.diverging
        self.on_bound = self.free & ~self._inside(found.end)
        marks = np.zeros((4, len(self.free)), dtype=bool)
        for mark, positions in zip(marks, (found.flat, found.diverging, found.uneven, found.unbounded), strict=True):
            mark[list(positions)] = True
        self.flat, self.running, self.uneven, self.spike = marks
        if found.end is not end and not found.diverging:
            self.spike = spike_coordinates(likelihood, objective, found.end)

    def _inside(self, end: OptimizeResult) -> Mask:
        return np.asarray((end.theta[0] > self.objective.low) & (end.theta[0] < self.objective.high))

    def _marked(self, *kinds: str) -> Mask:
        marks = (contact.coordinates for contact in self.touching if contact.kind in kinds)
        return reduce(or_, marks, np.zeros(len(self.free), dtype=bool)) & self.free

    def optimum(self) -> Optimum:
        """The Solution, without the findings that compare it with other ends."""
        likelihood, end = self.likelihood, self.end
        value, information = float(end.value[0]), end.information[0]
        loglik = float(self.objective.loglik(end.theta)[0]) if likelihood.has_prior else value
        separated = self._separate(loglik)
        varying = self.free & ~self.on_bound & ~self.ridges.pinned & ~self.flat & ~self._marked("kink")
        if self.uneven.any() and not separated and not self.running.any():
            # A skewed likelihood still has its curvature.
            self.uneven &= DenseCurvature(information, varying & ~self.rough).spectrum[0].min() <= SINGULAR
        doubtful = (
            self.on_bound | self.flat | self.running | self.uneven | self._marked("limit", "edge", "kink", "shape")
        )
        covariance = self._covariance(information, varying, 1e-9 if self.running.any() else SINGULAR / 10)
        optimum = Optimum(
            likelihood,
            self.theta,
            value,
            loglik,
            information,
            covariance,
            doubtful if end.converged[0] else self.free,
            self.ridges.directions,
            self.diverging,
        )
        return replace(optimum, findings=tuple(self._findings(optimum, separated)))

    def _findings(self, optimum: Optimum, separated: bool) -> list[Finding]:
        likelihood, found, limited = self.likelihood, [], self.running & (not separated)
        if separated:
            found.append(messages.separation(names_of(likelihood, self.running | self.uneven), optimum))
        if (reached := self.on_bound | limited | (self.uneven & limited.any()) | self._marked("limit")).any():
            labels = tuple(
                likelihood.transform.labels[i] for i in np.flatnonzero(affected(likelihood, self.theta, reached))
            )
            found.append(messages.boundary(labels, optimum, self.on_bound, limited, self.touching))
        if self.flat.any() or self.ridges.pinned.any():
            tangled = likelihood.transform.changes_along(
                self.theta, self.ridges.directions, conditional_errors(self.curvature)
            )
            labels = tuple(likelihood.transform.labels[at] for at in np.flatnonzero(tangled))
            found.append(messages.unidentified(labels, self.ridges.determined, names_of(likelihood, self.flat)))
        unexplained = self.end.converged[0] and not separated and not self.running.any()
        if (odd := self._marked("edge", "kink", "bend", "shape") | (self.uneven & unexplained)).any():
            found.append(messages.nonregular(names_of(likelihood, odd), self.touching))
        if not self.end.converged[0]:
            found.append(messages.not_converged(names_of(likelihood, self.free)))
        return found

    def _covariance(self, information: Array, varying: Mask, floor: float) -> Array:
        """The inverse information, along the directions that keep the active limits and edges at zero."""
        normals = [contact.normals for contact in self.touching if contact.kind in ("limit", "edge")]
        if not normals:
            return DenseCurvature(information, varying).inverse(floor)
        unit = conditional_errors(information) * varying
        scaled = np.concatenate(normals) * unit
        _, sizes, directions = np.linalg.svd(np.nan_to_num(scaled / np.linalg.norm(scaled, axis=1, keepdims=True)))
        basis = unit[:, None] * directions[np.count_nonzero(sizes > 1e-8) :].T
        reduced = basis.T @ np.nan_to_num(information) @ basis
        return np.asarray(basis @ DenseCurvature(reduced).inverse(floor) @ basis.T)

    def _separate(self, loglik: float) -> bool:
        """Whether a predictor makes some outcomes certain. If it makes all so, the coordinates are marked anew."""
        likelihood, logged = self.likelihood, self.likelihood.transform.logged
        if not any(o.distribution.discrete or o.kind != "exact" for o in likelihood.observations):
            return False
        arguments = [
            a.expr for o in likelihood.observations for a in o.distribution.arguments() if a.expr.has_parameters
        ]
        predicted = any(expr.by_row and expr.op not in (PARAMETER, GATHER) for expr in arguments)
        if predicted and -1e-6 < loglik <= 0:
            doubled = np.where(logged | ~self.free, self.theta, 2 * self.theta)
            together = self.objective.loglik(doubled[None])[0] >= loglik - 1e-6
            if together:
                self.running |= self.free & ~logged & ~self.on_bound
                self.diverging = self.diverging | {
                    int(at): np.copysign(np.inf, self.theta[at]) for at in np.flatnonzero(self.running & ~logged)
                }
            self.uneven, self.touching = self.free & ~self.running, []
            self.flat, self.on_bound = np.zeros((2, len(logged)), dtype=bool)
            return True
        if all(logged[at] for at in self.diverging):
            return False
        nearer = self.theta.copy()
        nearer[list(self.diverging)] /= np.where(np.array(list(self.diverging.values())) == 0, 1e-3, 1e3)
        rows, before = self.objective.pointwise(np.stack([self.theta, nearer]))
        return bool(((np.abs(rows) < 1e-6) & ~(before >= rows)).any())
