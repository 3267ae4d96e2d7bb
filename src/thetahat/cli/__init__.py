"""The `thetahat` command. Exit status: 0 fine, 2 bad input, 3 a grave finding."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError

from thetahat.errors import Error, FitWarning
from thetahat.report.text import printable

#: Each command is the function of its name in the module of its name, which is imported only when it runs.
_COMMANDS = {
    "fit": "Fit a model to a table.",
    "predict": "Predict new rows from a saved fit.",
    "posterior": "The posterior of a model with priors.",
    "compare": "Choose among models of one response.",
    "rank": "Rank every family that suits a column.",
    "density": "Estimate a column's density without a family.",
    "classify": "Train a naive Bayes classifier.",
    "information": "Fisher information and Cramér-Rao bounds.",
    "design": "Choose the next measurements.",
    "audit": "Simulate how well estimators and intervals do.",
    "show": "Show a table as it is read.",
    "families": "List the families.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a Windows code page lacks most of Unicode
    app = App(
        name="thetahat",
        help="Write a model as on a blackboard, hand it a table, and get estimates with error bars that hold.",
        version=lambda: version("thetahat"),
        help_format="plaintext",
        result_action="return_value",
    )
    for name, summary in _COMMANDS.items():
        app.command(f"thetahat.cli.{name}:{name}", name=name, help=summary)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)  # the findings are printed
            return int(app(arguments, exit_on_error=False, print_error=False) or 0)
    except (Error, CycloptsError) as error:
        print(f"thetahat: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again on exit
        return 0
