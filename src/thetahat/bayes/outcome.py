"""The names under which saved posteriors import `bayes.draws`."""

from thetahat.bayes.draws import Evidence as Evidence
from thetahat.bayes.draws import PosteriorDraws

Outcome = PosteriorDraws
