"""Inverses of special functions, from which families make their quantiles."""

import math

from scipy import special

from thetahat.engine.graph import Primitive, declare
from thetahat.engine.ops import exp

erfinv = declare(Primitive("erfinv", special.erfinv, lambda out, x: (math.sqrt(math.pi) / 2 * exp(out * out),)))

# These have no derivatives, and serve as the starts of a search.
betaincinv = declare(Primitive("betaincinv", special.betaincinv))
gammaincinv = declare(Primitive("gammaincinv", special.gammaincinv))
gammainccinv = declare(Primitive("gammainccinv", special.gammainccinv))
stdtrit = declare(Primitive("stdtrit", special.stdtrit))
