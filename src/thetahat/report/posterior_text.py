"""A posterior as plain text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from thetahat.bayes.priors import without_prior
from thetahat.errors import listing
from thetahat.report.text import (
    facts_text,
    findings_text,
    grid,
    model_lines,
    paragraphs,
    rounded,
    rows_used,
    wrapped,
)

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

#: Latents are printed up to this many.
_MOST_LATENTS = 12


def latent_labels(post: Posterior) -> list[str]:
    """The reported names of the latents."""
    return [label for unknown in post.likelihood.model.latents.values() for label in unknown.labels]


def summary_rows(post: Posterior, most_latents: int = _MOST_LATENTS) -> list[list[str]]:
    """The table of summaries, with its header."""
    latents, chained = latent_labels(post), post.method == "nuts"
    hidden = set(latents) if len(latents) > most_latents else set()
    rows = [["", "mean", "sd", "2.5 %", "97.5 %"]]
    if chained:
        rows[0] += ["ESS", "tail ESS", "R-hat"]
    for name in (name for name in post.draws if name not in hidden):
        mean, sd = post.mean[name], post.sd[name]
        if name in post.likelihood.model.fixed:
            rows.append([name, rounded(mean, 0), "fixed", *[""] * (len(rows[0]) - 3)])
            continue
        low, high = post.intervals.get(name) or post.interval(name)
        scale = min(sd, high - low)
        rows.append([name, rounded(mean, scale), rounded(sd, sd), rounded(low, scale), rounded(high, scale)])
        if chained:
            rows[-1] += [f"{post.ess[name]:.0f}", f"{post.ess_tail[name]:.0f}", f"{post.rhat[name]:.3f}"]
    return rows


def method_line(post: Posterior) -> str:
    """How the posterior was found."""
    (chains, length), figures = post.outcome.theta.shape[:2], post.diagnostics
    if post.method == "nuts":
        thinned = f" (1 kept in {figures['thinning']:.0f})" if figures["thinning"] > 1 else ""
        return f"NUTS, {chains} chains of {length:,} draws{thinned}, {figures['divergences']:.0f} divergent"
    if post.method == "importance":
        return (
            f"Importance sampling from Laplace's approximation, {chains * length:,} draws worth "
            f"{figures['effective_draws']:,.0f}, Pareto k {figures['pareto_k']:.2f}"
        )
    if post.method == "laplace":
        return f"Laplace's approximation, Pareto k {figures['pareto_k']:.2f}"
    return "Exact: the priors are conjugate" if post.method == "exact" else "No draws"


def evidence_line(post: Posterior) -> str:
    """The log evidence, or why there is none."""
    value, se, refusal = post.outcome.evidence
    return f"No evidence: {refusal}" if refusal else f"log evidence {value:.3f}" + (f" ± {se:.3f}" if se else "")


def facts(post: Posterior) -> list[tuple[str, str]]:
    """Which names are what."""
    model, latents = post.likelihood.model, len(latent_labels(post))
    found = [
        ("columns", f"{listing(post.columns)} ({rows_used(post.n, post.dropped)})"),
        ("parameters", listing(post.names) or "none"),
    ]
    if latents:
        where = ", in table()" if latents > _MOST_LATENTS else ""
        found.append(("latents", f"{listing(model.latents)} ({latents:,} values{where})"))
    if bare := without_prior(model):
        found.append(("prior", f"{post.prior or 'flat'} for {listing(bare)}"))
    return found + [("note", note) for note in post.notes]


def posterior_text(post: Posterior) -> str:
    """A posterior as it is printed."""
    foot = [method_line(post), wrapped(evidence_line(post)), *findings_text(post.findings)]
    return paragraphs(model_lines(post.model), facts_text(facts(post)), grid(summary_rows(post)), foot)
