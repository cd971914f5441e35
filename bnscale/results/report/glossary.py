"""Definitions of the terms that a run's report uses."""

import re

from markupsafe import Markup, escape

from bnscale.results.findings import has_regression_importance, is_bagged, is_screen
from bnscale.results.links import RunRecord, Tables

_METHODS = {
    "mcmc": "Markov chain Monte Carlo: samples networks in proportion to their posterior probability.",
    "exact": "Sums over all networks, so the probabilities have no sampling error.",
    "bagged": "Averages the edge probabilities over bags, which are random halves of the rows.",
    "search": "Searches for the one network with the highest score.",
    "tabu": "Hill climbing that may not undo its recent moves. It yields one network.",
    "k2": "Adds the best parents of each variable from those before it in a given order.",
    "chow-liu": "Finds the tree with the highest likelihood.",
    "chordal": "Searches among the networks that are equivalent to an undirected graph.",
    "polytree": "Finds a tree, and directs its edges by tests of independence.",
    "pc": "Removes the edges between variables that test as conditionally independent.",
    "optimal": "Finds the network with the highest score by integer programming.",
    "screen": "Compares perturbed rows with controls, and subtracts effects that pass through other perturbed genes.",
}
_SCORES = {
    "bge": "Bayesian Gaussian equivalent: the marginal likelihood of a regression of each variable on its parents.",
    "bdeu": "Bayesian Dirichlet equivalent uniform: the marginal likelihood of a probability table for each variable.",
    "bds": "Bayesian Dirichlet sparse: as BDeu, with a prior on only the parent states that occur.",
    "k2": "The marginal likelihood of a probability table for each variable, under a flat prior.",
    "bic": "Bayesian information criterion: the log-likelihood minus half the log of the row count for each parameter.",
    "aic": "Akaike information criterion: the log-likelihood minus 1 for each parameter.",
    "mean shifts": "Each gene's mean under a perturbation, minus its mean in the controls.",
}
_EDGE_FORMS = {
    "curved": "The edge is a spline. Its effect is only the linear trend, and it has no sign if the curve reverses.",
    "interaction": "The slope depends on another parent, so the edge has no sign. Its effect is an average.",
    "log scale": "An end of the edge is modeled by its logarithm, and the effect is the slope on that scale.",
}
_LINKED_TERMS = re.compile(r"\b(bag|sweep|chain)s?\b")


def describe_method(run: RunRecord) -> str:
    """Define the method of `run`."""
    return _METHODS.get(run["method"], "")


def describe_score(run: RunRecord) -> str:
    """Define the score of `run`, which for a mixed table may have two parts."""
    return " ".join(text for name, text in _SCORES.items() if re.search(rf"\b{name}\b", run["score"]))


def list_terms(tables: Tables, run: RunRecord, forms: list[str]) -> dict[str, str]:
    """Define each term that applies to the run with `tables`, the record `run` and edges of the given `forms`."""
    terms = {"undirected": "The two are related, but the data does not determine which is the cause."}
    terms |= {form: definition for form, definition in _EDGE_FORMS.items() if form in forms}
    if "edges" in tables:
        averaged = ", averaged over the bags" * is_bagged(run)
        terms |= {
            "adjacency": f"The probability of an edge in either direction{averaged}. The slider filters on it.",
            "probability": "The probability of the edge in the direction shown.",
            "compelled": "The probability that the data or your knowledge force that direction.",
            "importance": _describe_importance(run),
            "effect": "The log2 change of the target for each log2 change of the source."
            if is_screen(run)
            else "The change in the target for one standard deviation of the source, in standard deviations, with the "
            "target's other parents fixed.",
        }
        if tables["edges"]["mcse"].any():
            terms["error"] = "The Monte Carlo standard error of the probability: how far another seed would move it."
    if is_screen(run):
        del terms["undirected"], terms["compelled"]
    if is_bagged(run):
        terms["bag"] = "A random half of the rows, from which the network is learned again."
    if run["method"] == "mcmc":
        terms["chain"] = "One random walk over networks. Independent chains should give the same probabilities."
        terms["sweep"] = "One round of a chain's moves over all variables."
    if "perturbation_effects" in tables or "activity_markers" in tables:
        terms["q"] = "The false-discovery rate at which a result is first accepted (Benjamini-Hochberg)."
    return terms


def _describe_importance(run: RunRecord) -> str:
    if is_screen(run):
        return "The score that ranks the edges: the direct effect in standard errors, times √probability."
    if has_regression_importance(run):
        return (
            "The score that ranks the edges: how much of the target and of its co-expressed genes the regulator "
            f"explains{', combined with the prior network' * ('prior_network' in run)}. Only its order has a meaning."
        )
    return "The score that ranks the edges: the probability, with ties broken by the gain in score."


def link_terms(text: str, terms: dict[str, str]) -> Markup:
    """Escape `text`, and link the words for sampling in it to their entries among `terms`."""

    def format_link(match: re.Match[str]) -> str:
        link = Markup('<a class="term" href="#term-{}" title="{}">{}</a>')
        return link.format(match[1], terms[match[1]], match[0]) if match[1] in terms else match[0]

    return Markup(_LINKED_TERMS.sub(format_link, str(escape(text))))
