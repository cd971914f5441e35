"""The headline, convergence verdict and caveats that the report and the summary share."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from bnscale.results.links import RunRecord, Tables

_MAX_LISTED_PAIRS = 5


@dataclass(frozen=True)
class Reliability:
    """The contents of the report's reliability panel."""

    level: Literal["good", "limited", "poor"]
    heading: str
    verdict: list[str]
    caveats: list[str]


def is_bagged(run: RunRecord) -> bool:
    """Whether `run` used method.name=bagged or method.bootstrap."""
    return "rms_mcse" in run["diagnostics"]


def is_screen(run: RunRecord) -> bool:
    """Whether the edges of `run` are those of the screen model."""
    return run["method"] == "screen"


def has_regression_importance(run: RunRecord) -> bool:
    """Whether `run` ranks edges as a gene-regulatory network, in which case the text calls its variables genes."""
    return run["config"]["summary"].get("importance") == "regression"


def get_variable_noun(run: RunRecord) -> str:
    """Return what the text calls a variable of `run`."""
    return "gene" if has_regression_importance(run) else "variable"


def get_sign_labels(run: RunRecord) -> dict[str, str]:
    """Return the display label of each `interaction` value."""
    if has_regression_importance(run):
        return {"activation": "activating", "repression": "repressing", "unsigned": "no sign"}
    return {"activation": "positive", "repression": "negative", "unsigned": "no sign"}


def describe_network(tables: Tables, run: RunRecord, links: pd.DataFrame) -> tuple[str, str]:
    """Return a headline and a detail sentence for `links`, which are those at the default threshold."""
    link_count, noun = len(links), get_variable_noun(run)
    if "edges" not in tables:
        kind, criterion = "", "belongs to the one graph found"
    elif is_bagged(run):
        kind, criterion = (
            "recurring ",
            "has a mean adjacency probability of 0.5 or more over the bags (random halves of the rows)",
        )
    else:
        kind, criterion = "probable ", "has an adjacency probability of 0.5 or more"
    edges = f"{link_count:,} {kind}{'edge' if link_count == 1 else 'edges'}" if link_count else f"No {kind}edge"
    headline = f"{edges} among {run['variables']:,} {noun}s"
    if link_count == 0:
        return headline, f"No edge {criterion}."
    directed_count, sign_counts = links["directed"].sum(), links["interaction"].value_counts()
    detail = f"Each {criterion}. Directed: {directed_count:,}; undirected: {link_count - directed_count:,}."
    if sign_counts.get("unsigned", 0) < link_count:
        labels = get_sign_labels(run)
        counts = (f"{labels[sign]}: {sign_counts.get(sign, 0):,}" for sign in ("activation", "repression"))
        detail += f" {'; '.join(counts).capitalize()}."
    return headline, detail


def assess_reliability(tables: Tables, run: RunRecord) -> Reliability:
    verdict, caveats = describe_verdict(tables, run).splitlines(), _list_caveats(tables, run)
    if run["config"]["prepare"]["shuffle"]:
        return Reliability("poor", "Shuffled data: every edge here is chance", verdict, caveats)
    if not run["converged"]:
        heading = "Not converged: do not rely on it yet" if "edges" in tables else "Cut short"
        return Reliability("poor", heading, verdict, caveats)
    if "edges" not in tables:
        return Reliability("limited", "One graph, with no measure of confidence", verdict, caveats)
    if is_screen(run):
        return Reliability("good", "Measured by perturbation", verdict, caveats)
    return Reliability("good", "Exact" if run["method"] == "exact" else "Converged", verdict, caveats)


def _list_caveats(tables: Tables, run: RunRecord) -> list[str]:
    caveats = []
    if "edges" not in tables:
        caveats.append("Other graphs may fit the data as well. method.name auto gives each edge a probability.")
    elif is_screen(run):
        caveats.append("An edge is direct only among the perturbed genes: it may pass through any other gene.")
    elif has_regression_importance(run):
        caveats.append("On real expression data many probable edges are indirect. Take them as leads to test.")
    elif not is_bagged(run) and "model_expected_fdr_edges" in tables:
        caveats.append(
            f"At a model-expected false-discovery rate of {100 * run['config']['summary']['model_expected_fdr']:g}%, "
            f"{len(tables['model_expected_fdr_edges']):,} edges pass (model_expected_fdr_edges.parquet). "
            "The true rate is higher wherever the model does not fit the data."
        )
    if "beyond_chance_edges" in tables:
        threshold = run["diagnostics"]["chance_threshold"]
        caveats.append(
            "No edge stands out from those that shuffled data give."
            if threshold is None
            else f"{len(tables['beyond_chance_edges']):,} edges pass the threshold of {threshold:.2f} that shuffled "
            "data set (beyond_chance_edges.parquet). That rules out chance association only."
        )
    if is_screen(run):
        return [*caveats, "An arrow means that perturbing the source changes the target."]
    arrow = (
        "An arrow runs from an earlier value to a later one."
        if "lag" in tables["cpdag"]
        else "An arrow is a direction that the data or your knowledge compel."
    )
    return [*caveats, f"{arrow} It is causal only if nothing unmeasured drives both ends."]


def describe_verdict(tables: Tables, run: RunRecord) -> str:
    """State whether the run with `tables` and record `run` converged, and if not, which setting to change."""
    diagnostics, tolerance = run["diagnostics"], run["config"]["method"]["tolerance"]
    if is_screen(run):
        is_effective = tables["perturbations"]["effective"]
        verdict = f"{is_effective.sum():,} of {len(is_effective):,} perturbations had a detectable effect."
        return verdict + " The others are no evidence against an edge." * (not is_effective.all())
    if run["method"] == "exact":
        return "The edge probabilities are exact."
    if diagnostics.get("untested_families"):
        return "Some tables were too large to count on sharded rows, so edges may be missing. See the notes."
    if not diagnostics.get("passes_settled", True):
        has_time_limit = run["config"]["method"]["max_seconds"]
        remedy = "Allow more method.max_seconds" if has_time_limit else "Lower model.max_parents"
        return f"The best DAG was still changing after {diagnostics['passes']} passes over the rows. {remedy}."
    if is_bagged(run):
        return _describe_bag_verdict(run)
    if run["method"] == "optimal":
        return _describe_optimality_verdict(run)
    if run["method"] in ("pc", "polytree") and not run["converged"]:
        return "Some tests were left out, for lack of time or around a hub, so a few edges may be spurious."
    if run["method"] != "mcmc":
        if run["converged"]:
            return "The search ended by itself."
        return "The budget ended the search; a larger one may find more."
    sweeps = f"{diagnostics['steps']:,} sweep{'s' * (diagnostics['steps'] != 1)}"
    if run["converged"]:
        return f"The chains agree: after {sweeps} no probability is likely to be off by more than {tolerance}."
    unsettled = tables["unsettled"]
    lines = [f"The chains do NOT agree to within {tolerance} after {sweeps}."]
    if len(unsettled):
        worst = ", ".join(f"{pair.source} – {pair.target}" for pair in unsettled.head(_MAX_LISTED_PAIRS).itertuples())
        lines.append(f"{len(unsettled):,} pairs are unsettled (see unsettled.parquet), above all {worst}.")
    suggested_steps = max(diagnostics["steps_needed"], 2 * diagnostics["steps"])
    lines.append(f"Run again with method.max_steps at {suggested_steps} or more{_format_time_hint(run)}.")
    if run["variables"] > run["rows"] or diagnostics["stuck_share"] > 0.05:
        lines.append("On such data chains may never agree: method.name bagged is made for this.")
    return "\n".join(lines)


def _describe_optimality_verdict(run: RunRecord) -> str:
    proof = run["diagnostics"]
    among = f" among each variable's {proof['candidates']} candidates" if proof["candidates"] else ""
    search_space = f"DAG with at most {proof['max_parents']} parents a variable{among}"
    if proof["gap"] is None:
        return "Time ran out before the parent sets were scored, so nothing is proved."
    if run["converged"]:
        return f"Proved: no {search_space} beats this one, whose score plus prior is {proof['bound']:,.2f}."
    return (
        f"NOT proved best: a {search_space} may gain up to {proof['gap']:,.2f}, to a score plus prior of "
        f"{proof['bound']:,.2f}. A larger budget, or lower limits, may close the gap."
    )


def _describe_bag_verdict(run: RunRecord) -> str:
    diagnostics = run["diagnostics"]
    state = f"after {diagnostics['steps']:,} bags the typical error of a probability is {diagnostics['rms_mcse']:.3f}"
    if diagnostics["steps"] <= 2:
        state = "one pair of bags cannot tell its own error"
    meaning = "A bagged probability says how well an edge recurs in halves of the rows, not whether it is real."
    if run["converged"]:
        return f"The bags agree: {state}.\n{meaning}"
    advice = f"Run again with method.max_steps at {diagnostics['steps_needed']} or more{_format_time_hint(run)}."
    return f"The bags do NOT agree well enough: {state}.\n{advice}\n{meaning}"


def _format_time_hint(run: RunRecord) -> str:
    return ", and more method.max_seconds" if run["config"]["method"]["max_seconds"] else ""
