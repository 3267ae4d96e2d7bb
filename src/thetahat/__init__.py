"""Write a statistical model as on a blackboard, hand it a table, and get estimates with error bars that hold.

The names in `__all__`, `thetahat.learn`, the model text, the command and saved files are public. All else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import thetahat.work  # noqa: F401  (Python refuses to import its thread pool once the main thread has ended)
from thetahat.errors import DataError as DataError
from thetahat.errors import Error as Error
from thetahat.errors import FitError as FitError
from thetahat.errors import FitWarning as FitWarning
from thetahat.errors import ModelError as ModelError
from thetahat.findings import Finding as Finding

if TYPE_CHECKING:  # "import x as x" tells type checkers that the name is public
    from thetahat.bayes.posterior import posterior as posterior
    from thetahat.bayes.result import Posterior as Posterior
    from thetahat.families.user.family import family as family
    from thetahat.fitting.curve_fit import curve_fit as curve_fit
    from thetahat.fitting.each import Fits as Fits
    from thetahat.fitting.each import fit_each as fit_each
    from thetahat.fitting.fit import fit as fit
    from thetahat.fitting.result import Fit as Fit
    from thetahat.inference.intervals import Interval as Interval
    from thetahat.inference.test_result import Test as Test
    from thetahat.report.files import load as load
    from thetahat.report.plot_numbers import plot_data as plot_data
    from thetahat.selection.choice import Choice as Choice
    from thetahat.selection.compare import compare as compare
    from thetahat.selection.rank import rank as rank
    from thetahat.selection.tune import tune as tune
    from thetahat.selection.tuning import Tuning as Tuning
    from thetahat.studies.audit import audit as audit
    from thetahat.studies.audits.result import Audit as Audit
    from thetahat.studies.audits.result import CurveAudit as CurveAudit
    from thetahat.studies.design import Design as Design
    from thetahat.studies.design import design as design
    from thetahat.studies.divergence import entropy as entropy
    from thetahat.studies.divergence import kl as kl
    from thetahat.studies.ecdf import ECDF as ECDF
    from thetahat.studies.ecdf import ecdf as ecdf
    from thetahat.studies.functional import Functional as Functional
    from thetahat.studies.functional import functional as functional
    from thetahat.studies.information import Information as Information
    from thetahat.studies.information import information as information
    from thetahat.tables.sources import read as read
    from thetahat.tables.table import Table as Table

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
    "Table": "tables.table",
    "Test": "inference.test_result",
    "Tuning": "selection.tuning",
    "audit": "studies.audit",
    "compare": "selection.compare",
    "curve_fit": "fitting.curve_fit",
    "design": "studies.design",
    "ecdf": "studies.ecdf",
    "entropy": "studies.divergence",
    "family": "families.user.family",
    "fit": "fitting.fit",
    "fit_each": "fitting.each",
    "functional": "studies.functional",
    "information": "studies.information",
    "kl": "studies.divergence",
    "load": "report.files",
    "plot_data": "report.plot_numbers",
    "posterior": "bayes.posterior",
    "rank": "selection.rank",
    "read": "tables.sources",
    "tune": "selection.tune",
}

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name
    __all__ = sorted(["DataError", "Error", "Finding", "FitError", "FitWarning", "ModelError", *_HOMES])

    def __getattr__(name: str) -> object:
        if name == "learn":
            return import_module("thetahat.learn")
        if name not in _HOMES:
            raise AttributeError(f"module 'thetahat' has no attribute {name!r}")
        return getattr(import_module(f"thetahat.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "learn"]
