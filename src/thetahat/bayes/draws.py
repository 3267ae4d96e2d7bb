"""What every method hands back, and how many draws it may be asked for."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from thetahat.errors import ModelError
from thetahat.findings import Finding
from thetahat.numerics.arrays import Array
from thetahat.options import check_seed, whole_number

MAX_NUMBERS = 200_000_000


class Evidence(NamedTuple):
    """The log marginal likelihood and its standard error, or the reason why there is none."""

    value: float = math.nan
    se: float = math.nan
    refusal: str | None = None


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    """Draws in the solver's coordinates, shape (chains, length, size), and what is known of their quality."""

    method: str
    theta: Array
    evidence: Evidence
    findings: tuple[Finding, ...] = ()
    #: The method's own figures: pareto_k and effective_draws, or divergences, thinning and step_size.
    diagnostics: dict[str, float] = field(default_factory=dict)


def shape_of(draws: int, chains: int = 4) -> tuple[int, int]:
    """Chains and their length: exactly `draws` in all if that divides among about so many chains, else a few more."""
    chains = next((count for count in (chains, *range(chains + 2, 3, -1), 3, 2) if draws % count == 0), 4)
    return chains, -(-draws // chains)


def check_draws(draws: int, fewest: int, seed: int, size: int) -> int:
    """The number of draws, each of `size` unknowns. A number or a seed that will not do is refused."""
    draws = whole_number(draws, "draws", least=fewest)
    check_seed(seed)
    most = MAX_NUMBERS // (size + 20)
    if draws > most:
        raise ModelError(f"With {size:,} unknowns the limit is {most:,} draws, not {draws:,}.")
    return draws
