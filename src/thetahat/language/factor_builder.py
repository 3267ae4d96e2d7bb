"""Names that modules outside this package import."""

from thetahat.families import FAMILIES
from thetahat.language.vocabulary import no_family as no_family

SHRINKABLE = tuple(name for name, family in FAMILIES.items() if family.vanishing_scale)
