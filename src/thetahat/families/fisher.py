"""The families' closed forms of the Fisher information, by name."""

from collections.abc import Callable
from typing import cast

from thetahat.families.family import Family
from thetahat.families.registry import FAMILIES
from thetahat.families.traits import Fisher, diagonal

__all__ = ["CLOSED_FORMS", "Fisher", "diagonal"]

CLOSED_FORMS = {
    name: cast(Callable[..., Fisher], family.fisher)
    for name, family in FAMILIES.items()
    if type(family).fisher is not Family.fisher
}
