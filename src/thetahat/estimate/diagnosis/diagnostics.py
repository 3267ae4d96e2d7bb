"""One climb's end as a Solution: which coordinates have errors, their covariance, and the findings about the rest."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from thetahat.engine.graph import PARAMETER, PICK
from thetahat.estimate.diagnosis import messages
from thetahat.estimate.diagnosis.active import contacts
from thetahat.estimate.diagnosis.divergence import survey
from thetahat.estimate.diagnosis.regularity import SINGULAR, spike_coordinates
from thetahat.estimate.diagnosis.ridges import find_ridges
from thetahat.estimate.optimum import Solution, affected, on_ridges
from thetahat.findings import Finding
from thetahat.likelihood.base import Criterion
from thetahat.likelihood.transformed import Problem
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.curvature import invert, scaled_spectrum, units
from thetahat.optimize.trust_region import Ascent, first_set


def names_of(problem: Problem, coordinates: Mask) -> tuple[str, ...]:
    """The user's parameters that depend on the marked coordinates."""
    return tuple(problem.coordinates.labels[at] for at in np.flatnonzero(problem.coordinates.touched(coordinates)))


class Judgement:
    """Explores around one end. If `spike` marks no coordinate, `solution` gives the verdict."""

    def __init__(self, problem: Problem, objective: Criterion, end: Ascent) -> None:
        self.problem, self.objective, self.free = problem, objective, objective.low < objective.high
        self.touching = contacts(problem, objective, end) if end.converged[0] else []
        self.rough = self._marked("limit", "edge", "kink", "bend", "shape")
        self.curvature = objective.outer(end.theta, first_set(1))[0] if self.rough.any() else end.information[0]
        stepping = self._marked("kink") & (np.diag(self.curvature) == 0)
        scored = self._inside(end) & ~self._marked("limit", "edge", "shape") & ~stepping  # set by their scores alone
        self.ridges = find_ridges(problem, objective, end.theta[0], self.curvature, scored)
        found = survey(objective, end, problem.coordinates.logged, self.rough | self.ridges.pinned)

        self.end, self.theta, self.limits = found.end, found.end.theta[0], found.limits
        self.on_bound = self.free & ~self._inside(found.end)
        marks = np.zeros((4, len(self.free)), dtype=bool)
        for mark, positions in zip(marks, (found.flat, found.limits, found.uneven, found.unbounded), strict=True):
            mark[list(positions)] = True
        self.flat, self.running, self.uneven, self.spike = marks
        if found.end is not end and not found.limits:
            self.spike = spike_coordinates(problem, objective, found.end)

    def _inside(self, end: Ascent) -> Mask:
        return np.asarray((end.theta[0] > self.objective.low) & (end.theta[0] < self.objective.high))

    def _marked(self, *kinds: str) -> Mask:
        marks = (contact.coordinates for contact in self.touching if contact.kind in kinds)
        return reduce(or_, marks, np.zeros(len(self.free), dtype=bool)) & self.free

    def solution(self) -> Solution:
        """The Solution, without the findings that compare it with other ends."""
        problem, end = self.problem, self.end
        value, information = float(end.value[0]), end.information[0]
        loglik = float(self.objective.loglik(end.theta, first_set(1))[0]) if problem.has_prior else value
        separated = self._separate(loglik)
        varying = self.free & ~self.on_bound & ~self.ridges.pinned & ~self.flat & ~self._marked("kink")
        if self.uneven.any() and not separated and not self.running.any():
            # A skewed likelihood still has its curvature.
            self.uneven &= scaled_spectrum(information, varying & ~self.rough)[0].min() <= SINGULAR
        doubtful = (
            self.on_bound | self.flat | self.running | self.uneven | self._marked("limit", "edge", "kink", "shape")
        )
        covariance = self._covariance(information, varying, 1e-9 if self.running.any() else SINGULAR / 10)
        solution = Solution(
            problem,
            self.objective,
            self.theta,
            value,
            loglik,
            information,
            covariance,
            doubtful if end.converged[0] else self.free,
            self.ridges.directions,
            self.limits,
        )
        return replace(solution, findings=tuple(self._findings(solution, separated)))

    def _findings(self, solution: Solution, separated: bool) -> list[Finding]:
        problem, found, limited = self.problem, [], self.running & (not separated)
        if separated:
            found.append(messages.separation(names_of(problem, self.running | self.uneven), solution))
        if (reached := self.on_bound | limited | (self.uneven & limited.any()) | self._marked("limit")).any():
            labels = tuple(
                problem.coordinates.labels[i] for i in np.flatnonzero(affected(problem, self.theta, reached))
            )
            found.append(messages.boundary(labels, solution, self.on_bound, limited, self.touching))
        if self.flat.any() or self.ridges.pinned.any():
            tangled = on_ridges(problem, self.theta, self.ridges.directions, units(self.curvature))
            labels = tuple(problem.coordinates.labels[at] for at in np.flatnonzero(tangled))
            found.append(messages.unidentified(labels, self.ridges.determined, names_of(problem, self.flat)))
        unexplained = self.end.converged[0] and not separated and not self.running.any()
        if (odd := self._marked("edge", "kink", "bend", "shape") | (self.uneven & unexplained)).any():
            found.append(messages.nonregular(names_of(problem, odd), self.touching))
        if not self.end.converged[0]:
            found.append(messages.not_converged(names_of(problem, self.free)))
        return found

    def _covariance(self, information: Array, varying: Mask, floor: float) -> Array:
        """The inverse information, along the directions that keep the active limits and edges at zero."""
        normals = [contact.normals for contact in self.touching if contact.kind in ("limit", "edge")]
        if not normals:
            return invert(information, varying, floor)
        unit = units(information) * varying
        scaled = np.concatenate(normals) * unit
        _, sizes, directions = np.linalg.svd(np.nan_to_num(scaled / np.linalg.norm(scaled, axis=1, keepdims=True)))
        basis = unit[:, None] * directions[np.count_nonzero(sizes > 1e-8) :].T
        reduced = basis.T @ np.nan_to_num(information) @ basis
        return np.asarray(basis @ invert(reduced, np.ones(len(reduced), dtype=bool), floor) @ basis.T)

    def _separate(self, loglik: float) -> bool:
        """Whether a predictor makes some outcomes certain. If it makes all so, the coordinates are marked anew."""
        problem, logged = self.problem, self.problem.coordinates.logged
        if not any(o.distribution.discrete or o.kind != "exact" for o in problem.observations):
            return False
        arguments = [a.expr for o in problem.observations for a in o.distribution.arguments() if a.expr.by_problem]
        predicted = any(expr.by_row and expr.op not in (PARAMETER, PICK) for expr in arguments)
        if predicted and -1e-6 < loglik <= 0:
            doubled = np.where(logged | ~self.free, self.theta, 2 * self.theta)
            together = self.objective.loglik(doubled[None], first_set(1))[0] >= loglik - 1e-6
            if together:
                self.running |= self.free & ~logged & ~self.on_bound
                self.limits = self.limits | {
                    int(at): np.copysign(np.inf, self.theta[at]) for at in np.flatnonzero(self.running & ~logged)
                }
            self.uneven, self.touching = self.free & ~self.running, []
            self.flat, self.on_bound = np.zeros((2, len(logged)), dtype=bool)
            return True
        if all(logged[at] for at in self.limits):
            return False
        nearer = self.theta.copy()
        nearer[list(self.limits)] /= np.where(np.array(list(self.limits.values())) == 0, 1e-3, 1e3)
        rows, before = self.objective.pointwise(np.stack([self.theta, nearer]), first_set(2))
        return bool(((np.abs(rows) < 1e-6) & ~(before >= rows)).any())
