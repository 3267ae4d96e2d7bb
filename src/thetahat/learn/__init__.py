"""scikit-learn estimators that take frames and weights, ignore the columns' units, and report findings."""

from thetahat.learn.factor import FactorAnalysis
from thetahat.learn.gaussian import Gaussian
from thetahat.learn.kde import KDE
from thetahat.learn.mixture import GaussianMixture
from thetahat.learn.naive_bayes import NaiveBayes
from thetahat.learn.smoother import Smoother

__all__ = ["KDE", "FactorAnalysis", "Gaussian", "GaussianMixture", "NaiveBayes", "Smoother"]
