"""Probability distributions: one short declaration per family, and the combinators that build on them."""

from thetahat.families.building import build
from thetahat.families.combinators import COMBINATORS
from thetahat.families.family import Family
from thetahat.families.registry import FAMILIES

__all__ = ["COMBINATORS", "FAMILIES", "Family", "build"]
