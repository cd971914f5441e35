"""Rewriting additive CPDs as tables and linear regressions, for exact inference."""

import math
from collections.abc import Collection

import numpy as np

from bnscale._utils.progress import log
from bnscale.exceptions import InputError
from bnscale.models.additive import Additive, Logistic
from bnscale.models.cpd import Columns
from bnscale.models.network import Discrete, Gaussian, Network

MAX_CONFIGURATIONS = 1 << 12  # of a node's unobserved discrete parents


class NoClosedFormError(InputError):
    """The posterior must be sampled."""


def log_fallback(error: InputError, quiet: bool = False) -> None:
    """Log that `error` forces sampling: as a warning, unless `quiet` or no closed form exists, which is routine."""
    is_routine = quiet or isinstance(error, NoClosedFormError)
    (log.debug if is_routine else log.warning)("%s; falling back to sampling", str(error).partition(". ")[0])


def expand_additive_nodes(network: Network, relevant: Collection[str], evidence: Columns) -> Network:
    """Return `network` with equivalent `Discrete` and `Gaussian` nodes for the additive ones among `relevant`.

    They hold only under `evidence`, which has one value for each observed variable. Raise `NoClosedFormError` if an
    unobserved continuous variable acts non-linearly.
    """
    nodes = [_expand_node(network, node, evidence) for name, node in network.additive.items() if name in relevant]
    return network.replace_nodes(nodes) if nodes else network


def _expand_node(network: Network, node: Logistic | Additive, evidence: Columns) -> Discrete | Gaussian:
    columns = {parent: evidence[parent].reshape(()) for parent in node.parents if parent in evidence}
    factors = [parent for parent in node.parents if parent not in evidence and parent in network.discrete]
    regressors = [parent for parent in node.parents if parent not in evidence and parent in network.continuous]
    linear_terms = []  # each with the term that multiplies it, if any
    for term in node.terms:
        for first, second in ((term, term.modifier), (term.modifier, term)):
            if first and first.parent in regressors:
                if isinstance(node, Logistic) or first.knots is not None or (second and second.parent in regressors):
                    raise NoClosedFormError(
                        f"There is no exact answer, because {node.name!r} depends non-linearly on the unobserved "
                        f"{first.parent!r}. Observe it, or use --method auto."
                    )
                linear_terms.append((first, second))
    shape = network.shape(factors)
    if math.prod(shape) > MAX_CONFIGURATIONS:
        raise NoClosedFormError(
            f"The unobserved parents of {node.name!r} have {math.prod(shape):,} configurations, and the limit for an "
            f"exact answer is {MAX_CONFIGURATIONS:,}. Observe more of them, or use --method auto."
        )
    columns |= zip(factors, np.indices(shape, np.uint8, sparse=True), strict=True)
    if isinstance(node, Logistic):
        return Discrete(node.name, node.states, node.compute_probabilities(columns), factors, cuts=node.cuts)
    weights = {parent: np.zeros(shape) for parent in regressors}
    for term, other in linear_terms:
        multiplier = other.compute_effect(columns[other.parent], other.weights)[0] if other else 1.0
        weights[term.parent] += multiplier * term.weights.item() / term.scale
    columns |= dict.fromkeys(regressors, np.zeros(()))
    return Gaussian(node.name, *node.compute_moments(columns), weights, factors)
