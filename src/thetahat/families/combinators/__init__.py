"""Distributions made from other distributions, or from an expression."""

from thetahat.families.combinators.affine import SCALED, SHIFTED
from thetahat.families.combinators.call import Combinator
from thetahat.families.combinators.cured import CURED
from thetahat.families.combinators.density import DENSITY
from thetahat.families.combinators.extended import EXTENDED
from thetahat.families.combinators.hazard import HAZARD
from thetahat.families.combinators.hurdle import HURDLE
from thetahat.families.combinators.mixture import MIXTURE
from thetahat.families.combinators.truncated import TRUNCATED
from thetahat.families.combinators.zero_inflated import ZERO_INFLATED

COMBINATORS: dict[str, Combinator] = {
    combinator.name: combinator
    for combinator in (TRUNCATED, SHIFTED, SCALED, ZERO_INFLATED, HURDLE, MIXTURE, EXTENDED, DENSITY, HAZARD, CURED)
}
