"""A grid of settings, and a model whose tuned constants are coordinates that the solver holds."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.errors import ModelError, suggestion
from thetahat.language.model import Model
from thetahat.language.new_rows import covariates
from thetahat.language.syntax import Node, parse
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.selection.entrants import Entrant

STEPS, NOISE = "steps", "noise"
MAX_SETTINGS, MAX_STEPS = 10_000, 100_000


def read_grid(grid: object) -> dict[str, Array]:
    """Name -> its distinct values, ascending."""
    if not isinstance(grid, Mapping) or not grid:
        raise ModelError(f'The grid is a dict such as {{"alpha": [0.1, 1, 10]}}, not {grid!r:.60}.')
    axes = {}
    for name, given in grid.items():
        if isinstance(given, range) and len(given) > MAX_SETTINGS:
            raise ModelError(f"The grid has {len(given):,} values of {name}, and the limit is {MAX_SETTINGS:,}.")
        try:
            values = np.asarray(given, dtype=float)
        except (TypeError, ValueError):
            values = np.empty(0)
        if not isinstance(name, str) or values.ndim != 1 or not len(values) or not np.isfinite(values).all():
            raise ModelError(f"The grid of {name} is a list of finite numbers, not {given!r:.60}.")
        axes[name] = np.unique(values)
    if (count := math.prod(map(len, axes.values()))) > MAX_SETTINGS:
        raise ModelError(f"The grid has {count:,} settings, and the limit is {MAX_SETTINGS:,}.")
    return axes


def combinations(axes: Mapping[str, Array]) -> dict[str, Array]:
    """Name -> its value in each setting. The last name varies fastest."""
    return {name: x.ravel() for name, x in zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True)}


def _defines(statement: Node, names: Sequence[str]) -> bool:
    return statement.kind == "assign" and statement.children[0].kind == "name" and statement.children[0].text in names


def opened(text: str, names: Sequence[str]) -> str:
    """The text without its definitions of these names, which leaves them parameters."""
    statements = parse(text)
    kept = [statement for statement in statements if not _defines(statement, names)]
    return text if len(kept) == len(statements) else "\n".join(map(str, kept))


def closed(entrant: Entrant, values: Mapping[str, float]) -> Entrant:
    """The entrant with a definition of each constant added to its text."""
    return replace(entrant, text="\n".join([entrant.text, *(f"{name} = {x!r}" for name, x in values.items())]))


def check_special(name: str, values: Array, known: Sequence[str]) -> None:
    """Check a name that is not the model's own."""
    if name not in (STEPS, NOISE):
        raise ModelError(f"The model has no constant {name} to tune.{suggestion(name, [*known, STEPS, NOISE])}")
    if values[0] < 0:
        raise ModelError(f"{name} is 0 or more, not {values[0]:g}.")
    if name == STEPS and (values[-1] > MAX_STEPS or (values != np.floor(values)).any()):
        raise ModelError(
            f"steps are whole numbers up to {MAX_STEPS:,}. The grid goes {values[0]:g} ... {values[-1]:g}."
        )


def hold_constants(model: Model, axes: Mapping[str, Array]) -> None:
    """Make a freshly read model treat these parameters as given numbers.

    A law that depends on nothing else is then a prior, not a latent's. Finite bounds keep a constant from taking up
    the shift of a centred column.
    """
    for name, values in axes.items():
        unknown = model.parameters.get(name)
        if unknown is None or unknown.levels is not None or name in model.priors:
            raise ModelError(f"{name} is fixed, indexed or has a prior. A tuned constant is one plain number.")
        if values[0] < unknown.low[0] or values[-1] > unknown.high[0] or (unknown.positive and values[0] == 0):
            bad = values[-1] if values[-1] > unknown.high[0] else values[0]
            raise ModelError(f"The grid puts {name} at {bad:g}, outside its range.")
        room = np.abs(values).max() or 1.0
        unknown.low[:], unknown.high[:] = max(unknown.low[0], -2 * room), min(unknown.high[0], 2 * room)
    forced = {law.children[0].text for law in model.binding.laws if law.kind == "latent"}
    for name, law in list(model.latent_laws.items()):
        if name not in forced and set(names_in(*covariates([law]))) <= axes.keys():
            model.priors[name], model.parameters[name] = model.latent_laws.pop(name), model.latents.pop(name)


def constant_mask(likelihood: LogLikelihood, names: Sequence[str]) -> Mask:
    """The coordinates of the constants."""
    return np.isin(np.arange(likelihood.transform.size), likelihood.transform.positions(names))


def placed(likelihood: LogLikelihood, values: Mapping[str, float], constants: Mapping[str, Array], count: int) -> Array:
    """The point with these values of the user's parameters, once for each of `count` settings of the constants."""
    transform = likelihood.transform
    natural = np.tile([values.get(label, 0.0) for label in transform.labels], (count, 1))
    for name, own in constants.items():
        natural[:, transform.layout[name]] = own
    return transform.unconstrain(natural)
