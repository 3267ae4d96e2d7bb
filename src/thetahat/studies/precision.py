"""What an information matrix implies: the variances of quantities, and the directions that it leaves open."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.errors import FitError
from thetahat.numerics.arrays import Array
from thetahat.numerics.curvature import DenseCurvature, conditional_errors, is_change
from thetahat.studies.setting import Setting


@dataclass(frozen=True, eq=False)
class Precision:
    """An information matrix in a setting's coordinates, which may be singular, and the variances that it implies."""

    setting: Setting
    matrix: Array

    @cached_property
    def curvature(self) -> DenseCurvature:
        """The matrix within the free coordinates."""
        return DenseCurvature(self.matrix, self.setting.free)

    @property
    def ridges(self) -> Array:
        """Columns: the directions without information. Error in a quadrature can make it slightly negative."""
        values, vectors = self.curvature.spectrum
        return vectors[:, values <= self.curvature.threshold]

    @cached_property
    def root(self) -> Array:
        """R, for which R·Rᵀ is the inverse within the other directions. It has a column for each."""
        root = self.curvature.inverse_root()
        return np.asarray(root[:, root.any(axis=0)])

    def variances(self, gradients: Array) -> Array:
        """The variance of quantities with these gradients, one a row: infinite for one that changes along a ridge."""
        along = np.abs(gradients @ self.ridges).max(axis=1, initial=0.0)
        lost = is_change(along, np.linalg.norm(gradients * conditional_errors(self.matrix), axis=1))
        return np.where(lost, np.inf, ((gradients @ self.root) ** 2).sum(axis=1))

    def undetermined(self, names: Sequence[str], gradients: Array) -> tuple[str, ...]:
        """Those of the named quantities whose variance is infinite."""
        return tuple(name for name, x in zip(names, self.variances(gradients), strict=True) if x == math.inf)

    @cached_property
    def unidentified(self) -> list[str]:
        """The parameters that change along a ridge."""
        likelihood = self.setting.likelihood
        moving = likelihood.transform.changes_along(self.setting.theta, self.ridges, conditional_errors(self.matrix))
        return [label for label, moves in zip(likelihood.transform.labels, moving, strict=True) if moves]


def parameter_gradients(found: Setting) -> Array:
    """The gradient of each free parameter in the coordinates, one a row."""
    return np.asarray(found.likelihood.transform.jvp(found.theta, np.diag(found.free * 1.0))[found.free])


def target_gradients(found: Setting, targets: Sequence[str]) -> Array:
    """The gradient of each target in the coordinates, one a row."""
    gradients = np.array([found.gradient(target) for target in targets]).reshape(len(targets), len(found.theta))
    for target, gradient in zip(targets, gradients, strict=True):
        if not (np.isfinite(gradient).all() and math.isfinite(found.value(target))):
            raise FitError(f"{target} is not finite and smooth at these values, so it has no Cramér-Rao bound.")
    return gradients


def standard_errors(precision: Precision, targets: Sequence[str]) -> dict[str, float]:
    """Name -> standard error, for the free parameters and then the targets. NaN for a target that is not finite."""
    found = precision.setting
    slopes = [found.gradient(target) * (1 if math.isfinite(found.value(target)) else np.nan) for target in targets]
    with np.errstate(invalid="ignore"):
        errors = np.sqrt(precision.variances(np.vstack([parameter_gradients(found), *slopes])))
    return dict(zip([*found.names, *targets], errors.tolist(), strict=True))
