"""Draws from the posterior distribution of a fitted network's parameters."""

from collections.abc import Iterator

import numpy as np

from bnscale._utils.progress import log
from bnscale._utils.random import create_rng
from bnscale.exceptions import InputError
from bnscale.models.fitting.estimation import count_rows, estimate_node
from bnscale.models.network import Discrete, Network, Node, get_stored_sums


def draw_networks(network: Network, count: int, seed: int = 1) -> Iterator[Network]:
    """Yield `count` copies of `network` with parameters from their posterior, drawn with the random `seed`.

    Nodes use the draws that they store; if all have some, fewer networks may result. Other tables and regressions have
    conjugate posteriors, and other logistic nodes a normal approximation.
    """
    if network.ess is None or len(get_stored_sums(network)) < len(network.nodes):
        raise InputError(
            "The network stores no counts or moments, so its parameters have no posterior. "
            "Fit it with bnscale and save it as .json: BIF stores only probabilities."
        )
    stored = {name: node.draws for name, node in network.nodes.items() if node.draws is not None}
    if len(stored) == len(network.nodes):
        available = min(map(len, stored.values()))
        for index in np.linspace(0, available - 1, min(count, available)).astype(int):
            yield network.replace_nodes(network[name].replace_parameters(stored[name][index]) for name in stored)
        return
    if network.tabular and not network.ess:
        raise InputError("Credible intervals require probability tables that were fitted with an ess above 0.")
    rng = create_rng(seed, "posterior")
    sums = {name: discount_sums(node) for name, node in network.nodes.items() if name not in stored}
    if any(not np.allclose(sums[name], network[name].sums) for name in sums):  # type: ignore[arg-type]
        log.warning(
            "the fit had missing values and stored no draws, so the intervals assume that values are missing "
            "completely at random; fit all rows with --draws to avoid that"
        )
    for index in range(count):
        nodes = [estimate_node(network, network[name], sums[name], network.ess, rng) for name in sums]
        nodes += [network[name].replace_parameters(draws[index % len(draws)]) for name, draws in stored.items()]
        yield network.replace_nodes(nodes)


def discount_sums(node: Node) -> np.ndarray:
    """Return the sums of `node`, scaled to the rows that observed its whole family: expected sums are not evidence."""
    assert node.sums is not None
    if node.observed is None or not (row_count := count_rows(node, node.sums)):
        return node.sums
    min_row_count = 0 if isinstance(node, Discrete) else node.sums.shape[-1] + 1
    return node.sums * min(max(node.observed, min_row_count) / row_count, 1.0)
