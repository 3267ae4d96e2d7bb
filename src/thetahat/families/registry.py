"""The families by name."""

from thetahat.families.bounded.beta import Beta
from thetahat.families.bounded.triangular import Triangular
from thetahat.families.bounded.uniform import Uniform
from thetahat.families.bounded.von_mises import VonMises
from thetahat.families.counts.bernoulli import Bernoulli
from thetahat.families.counts.beta_binomial import BetaBinomial
from thetahat.families.counts.binomial import Binomial
from thetahat.families.counts.geometric import Geometric
from thetahat.families.counts.negative_binomial import NegativeBinomial
from thetahat.families.counts.poisson import Poisson
from thetahat.families.family import Family
from thetahat.families.positive.burr import Burr
from thetahat.families.positive.exponential import Exponential
from thetahat.families.positive.gamma import Gamma
from thetahat.families.positive.generalized_gamma import GeneralizedGamma
from thetahat.families.positive.gompertz import Gompertz
from thetahat.families.positive.gpd import Gpd
from thetahat.families.positive.half_cauchy import HalfCauchy
from thetahat.families.positive.half_normal import HalfNormal
from thetahat.families.positive.inverse_gamma import InverseGamma
from thetahat.families.positive.inverse_gaussian import InverseGaussian
from thetahat.families.positive.loglogistic import Loglogistic
from thetahat.families.positive.lognormal import Lognormal
from thetahat.families.positive.lomax import Lomax
from thetahat.families.positive.pareto import Pareto
from thetahat.families.positive.rayleigh import Rayleigh
from thetahat.families.positive.tweedie import Tweedie
from thetahat.families.positive.weibull import Weibull
from thetahat.families.real.cauchy import Cauchy
from thetahat.families.real.crystal_ball import CrystalBall
from thetahat.families.real.gev import Gev
from thetahat.families.real.gumbel import Gumbel
from thetahat.families.real.laplace import Laplace
from thetahat.families.real.logistic import Logistic
from thetahat.families.real.normal import Normal
from thetahat.families.real.pearson3 import Pearson3
from thetahat.families.real.skew_normal import SkewNormal
from thetahat.families.real.student_t import StudentT
from thetahat.families.real.voigt import Voigt

_ALL: tuple[type[Family], ...] = (
    Normal,
    StudentT,
    Cauchy,
    Laplace,
    Logistic,
    SkewNormal,
    Gumbel,
    Gev,
    Pearson3,
    Voigt,
    CrystalBall,
    Exponential,
    Gamma,
    GeneralizedGamma,
    InverseGamma,
    InverseGaussian,
    Lognormal,
    Weibull,
    Rayleigh,
    Loglogistic,
    Gompertz,
    HalfNormal,
    HalfCauchy,
    Pareto,
    Lomax,
    Burr,
    Gpd,
    Tweedie,
    Uniform,
    Triangular,
    Beta,
    VonMises,
    Bernoulli,
    Binomial,
    BetaBinomial,
    Poisson,
    NegativeBinomial,
    Geometric,
)

#: Registering a family enrols it in the conformance suite.
FAMILIES: dict[str, Family] = {family.name: family() for family in _ALL}
