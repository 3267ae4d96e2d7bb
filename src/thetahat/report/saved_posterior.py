"""A posterior as a saved file, and back.

The file holds only what is the user's: the text, the options, the used columns, and the draws by name. Coordinates
and closed forms are rebuilt on loading, so they are free to change between releases.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.bayes.draws import Evidence, PosteriorDraws
from thetahat.bayes.posterior import closed_form, joint_problem
from thetahat.bayes.result import Posterior
from thetahat.language.functions import Functions
from thetahat.plain import plain
from thetahat.report.files import FilePath, findings_from, from_lists, to_lists, write_saved
from thetahat.report.model_and_data import called_functions, model_entries, reopened


def save(post: Posterior, path: FilePath) -> None:
    """Write the posterior."""
    model, evidence = post.likelihood.model, post.outcome.evidence
    content = model_entries(model, post.dataset, prior=post.prior, seed=post.seed) | {
        "method": post.method,
        "draws": {label: to_lists(post.draws[label]) for label in post.likelihood.transform.labels},
        "evidence": plain({"log": evidence.value, "se": evidence.se, "refusal": evidence.refusal}),
        "diagnostics": plain(post.diagnostics),
        "findings": plain(post.findings),
    }
    write_saved(path, "posterior", content, called_functions(model))


def restore(content: Mapping[str, Any], functions: Functions | None = None) -> Posterior:
    """The posterior that `save` described."""
    options, stored, method = content["options"], content["evidence"], str(content["method"])
    model, dataset = reopened(content, functions)
    likelihood = joint_problem(model, dataset, options["prior"])
    draws = {label: from_lists(content["draws"][label]) for label in likelihood.transform.labels}
    chains, length = next(iter(draws.values())).shape
    theta = likelihood.transform.unconstrain(np.stack(list(draws.values()), axis=-1).reshape(chains, length, -1))
    evidence = Evidence(float(from_lists(stored["log"])), float(from_lists(stored["se"])), stored["refusal"])
    diagnostics = {name: float(from_lists(value)) for name, value in content["diagnostics"].items()}
    outcome = PosteriorDraws(method, theta, evidence, findings_from(content["findings"]), diagnostics)
    exact = closed_form(likelihood) if method == "exact" else None
    return Posterior(likelihood, dataset, outcome, exact, options["prior"], int(options["seed"]), saved_draws=draws)
