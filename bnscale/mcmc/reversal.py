"""The reversal move: reverse one edge. It uses no candidate parent sets, so it also reaches a hub's many children."""

import math

from bnscale._utils.jit import subroutine
from bnscale._utils.random import accept_proposal, draw_integer
from bnscale.graph.constraints import allows_edge
from bnscale.graph.dag import add_parent, get_parents, remove_slot, set_parents
from bnscale.mcmc.ancestry import ABORTED, AncestorSearch, find_ancestor_members, start_ancestor_search
from bnscale.mcmc.state import Chain, NodeDistribution, Proposal, apply_proposal, draw_node
from bnscale.scores.posterior import Posterior, compute_log_posterior


@subroutine
def reverse_edge(
    posterior: Posterior, distribution: NodeDistribution, chain: Chain, search: AncestorSearch, proposal: Proposal
) -> None:
    """Apply a Metropolis-Hastings step that reverses a random edge into a node drawn from `distribution`."""
    dag, families, child = chain.dag, proposal.families, draw_node(distribution, chain.rng_state)
    if dag.parent_counts[child] == 0:
        return
    slot = draw_integer(chain.rng_state, dag.parent_counts[child])
    parent = dag.parents[child, slot]
    if dag.parent_counts[parent] == dag.parents.shape[1] or not allows_edge(posterior.constraints, child, parent):
        return
    pair = proposal.children[:2]
    pair[0], pair[1] = child, parent
    # The Hastings ratio: the probability of selecting the reversed edge, over that of selecting this one.
    log_ratio = math.log(dag.parent_counts[child] / (dag.parent_counts[parent] + 1))
    log_ratio += distribution.log_weights[parent] - distribution.log_weights[child]
    for index, node in enumerate(pair):
        set_parents(families, index, get_parents(dag, node))
        if node == child:
            remove_slot(families, index, slot)
        else:
            add_parent(families, index, child)
        proposal.log_posteriors[index] = compute_log_posterior(posterior, node, get_parents(families, index))
        log_ratio += proposal.log_posteriors[index] - chain.log_posteriors[node]
    if not accept_proposal(chain.rng_state, log_ratio):
        return
    # Search from the other parents of both nodes, so that the reverse move aborts exactly when this one does.
    start_ancestor_search(search, pair, chain.rng_state)
    for node in pair:
        for other_parent in get_parents(dag, node):
            ancestors = find_ancestor_members(search, dag, other_parent)
            if ancestors == ABORTED or (ancestors and other_parent != parent):
                return
    apply_proposal(chain, proposal, 2)
