"""Write a statistical model as on a blackboard, hand it a table, and get estimates with error bars that hold.

The names in `__all__`, `thetahat.learn`, the model text, the command and saved files are public. All else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from thetahat.errors import DataError, Error, FitError, FitWarning, ModelError
from thetahat.findings import Finding

if TYPE_CHECKING:
    from thetahat.bayes.posterior import posterior
    from thetahat.bayes.result import Posterior
    from thetahat.fitting.curve_fit import curve_fit
    from thetahat.fitting.each import Fits, fit_each
    from thetahat.fitting.fit import fit
    from thetahat.fitting.result import Fit
    from thetahat.inference.intervals import Interval
    from thetahat.inference.test_result import Test
    from thetahat.report.files import load
    from thetahat.selection.choice import Choice
    from thetahat.selection.compare import compare
    from thetahat.selection.rank import rank
    from thetahat.selection.tune import tune
    from thetahat.selection.tuning import Tuning
    from thetahat.studies.audit import audit
    from thetahat.studies.audits.result import Audit, CurveAudit
    from thetahat.studies.design import Design, design
    from thetahat.studies.divergence import entropy, kl
    from thetahat.studies.ecdf import ECDF, ecdf
    from thetahat.studies.functional import Functional, functional
    from thetahat.studies.information import Information, information

__all__ = [
    "ECDF",
    "Audit",
    "Choice",
    "CurveAudit",
    "DataError",
    "Design",
    "Error",
    "Finding",
    "Fit",
    "FitError",
    "FitWarning",
    "Fits",
    "Functional",
    "Information",
    "Interval",
    "ModelError",
    "Posterior",
    "Test",
    "Tuning",
    "audit",
    "compare",
    "curve_fit",
    "design",
    "ecdf",
    "entropy",
    "fit",
    "fit_each",
    "functional",
    "information",
    "kl",
    "load",
    "posterior",
    "rank",
    "tune",
]

#: Public name -> its module, which is imported on first use so that `import thetahat` stays light.
_HOMES = {
    "Audit": "studies.audits.result",
    "Choice": "selection.choice",
    "CurveAudit": "studies.audits.result",
    "Design": "studies.design",
    "ECDF": "studies.ecdf",
    "Fit": "fitting.result",
    "Fits": "fitting.each",
    "Functional": "studies.functional",
    "Information": "studies.information",
    "Interval": "inference.intervals",
    "Posterior": "bayes.result",
    "Test": "inference.test_result",
    "Tuning": "selection.tuning",
    "audit": "studies.audit",
    "compare": "selection.compare",
    "curve_fit": "fitting.curve_fit",
    "design": "studies.design",
    "ecdf": "studies.ecdf",
    "entropy": "studies.divergence",
    "fit": "fitting.fit",
    "fit_each": "fitting.each",
    "functional": "studies.functional",
    "information": "studies.information",
    "kl": "studies.divergence",
    "load": "report.files",
    "posterior": "bayes.posterior",
    "rank": "selection.rank",
    "tune": "selection.tune",
}

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name == "learn":
            return import_module("thetahat.learn")
        if name not in _HOMES:
            raise AttributeError(f"module 'thetahat' has no attribute {name!r}")
        return getattr(import_module(f"thetahat.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "learn"]
