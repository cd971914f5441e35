"""Fitting a network with logistic, additive or hidden nodes, which takes repeated passes over all rows.

Complete rows are fitted by Newton's method. Otherwise the fit is the estimate from the mean statistics of data
augmentation, whose parameter draws are kept for credible intervals.
"""

import math
import operator
from collections.abc import Sequence

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale._utils.progress import StageProgress, log
from bnscale._utils.random import create_rng
from bnscale.models.additive import Logistic
from bnscale.models.fitting.augmentation import AugmentationChain
from bnscale.models.fitting.estimation import count_observed_rows, estimate_node, take_newton_step
from bnscale.models.fitting.metropolis import LogisticPosterior
from bnscale.models.fitting.statistics import (
    FamilySums,
    SumsByNode,
    TrainingBatch,
    add_sums,
    gather_family,
    sum_batches,
)
from bnscale.models.network import Network, get_stored_sums
from bnscale.parallel.executor import Executor, Future

NEWTON_TOLERANCE = 1e-6  # of a standardized parameter's step
MAX_NEWTON_ITERATIONS = 100
MAX_METROPOLIS_LOGITS = 50_000  # rows times states after the first; a node then takes a few seconds


def fit_iteratively(
    initial: Network, ess: float, observed: FamilySums, shards: Sequence[Future[list[TrainingBatch]]], is_small: bool,
    stores_draws: bool | None, executor: Executor, progress: StageProgress,
) -> Network:  # fmt: skip
    """Fit `initial`, with a prior of weight `ess`, to the sums that it stores and to `shards`, which `executor` holds.

    `observed` has the sums of `shards` at the parameters of `initial`. If they fit in one task, the table `is_small`.
    `stores_draws` is `draws` of `fit`. Data augmentation reports to `progress`.
    """
    stored, draws = get_stored_sums(initial), dict[str, np.ndarray | None]()
    if observed.incomplete_row_count:
        log.info("some values are missing or hidden; fitting by data augmentation")
        start = take_newton_step(initial, initial.nodes, stored, max(ess, 1.0)) if stored else initial
        chain = AugmentationChain(start, max(ess, 1.0), stored, is_fitted=False)
        network, sums, chain_draws = chain.run(shards, is_small, executor, progress)
        draws |= chain_draws
    else:
        network, sums = _run_newton(initial, ess, stored, observed.complete, shards, executor)
        max_logit_count = math.inf if stores_draws else MAX_METROPOLIS_LOGITS * (is_small and stores_draws is None)
        logistic = [node for node in network.additive.values() if isinstance(node, Logistic) and ess]
        logit_counts = {node.name: observed.complete[node.name][-1, -1] * (len(node.states) - 1) for node in logistic}
        names = [name for name, count in logit_counts.items() if 0 < count <= max_logit_count]
        shared = executor.broadcast_value(network)
        calls = [(shared, name, list(shards), sums[name], stored.get(name), ess) for name in names]
        draws |= zip(names, executor.gather(list(executor.map_tasks(_draw_logistic, calls))), strict=True)
    counts = count_observed_rows(initial, observed)
    nodes = [estimate_node(network, node, sums[name], ess) for name, node in network.nodes.items()]
    for node in nodes:
        node.observed, node.draws = counts[node.name], draws.get(node.name)
    return Network(nodes, ess, initial.hidden, initial.transforms, initial.preprocessing)


def _run_newton(
    network: Network, ess: float, stored: SumsByNode, sums: SumsByNode, shards: Sequence[Future], executor: Executor
) -> tuple[Network, SumsByNode]:
    for _ in range(MAX_NEWTON_ITERATIONS):
        previous, network = network, take_newton_step(network, network.nodes, sums := add_sums(stored, sums), ess)
        pairs = ((node.get_parameters(), previous[name].get_parameters()) for name, node in network.additive.items()
                 if isinstance(node, Logistic))  # fmt: skip
        if all(np.allclose(new, old, NEWTON_TOLERANCE, NEWTON_TOLERANCE) for new, old in pairs):
            return network, sums
        current = executor.broadcast_value(network)
        tasks = [executor.submit(sum_batches, current, shard) for shard in shards]
        sums = executor.reduce(operator.add, tasks).result().complete
    log.warning("Logistic regression did not converge in %d iterations. Increase ess.", MAX_NEWTON_ITERATIONS)
    return network, add_sums(stored, sums)


def _draw_logistic(
    network: Network, name: str, shards: Sequence[Sequence[TrainingBatch]], information: FloatArray,
    stored: FloatArray | None, ess: float,
) -> FloatArray | None:  # fmt: skip
    """Return posterior draws for the logistic node `name`, or None if its normal approximation is accurate."""
    node, rng = network[name], create_rng(1, "logistic", network.index[name])
    assert isinstance(node, Logistic)
    columns = gather_family(network, node, [batch for batches in shards for batch in batches])
    posterior = LogisticPosterior(network, node, columns, information, stored, ess)
    return None if posterior.is_normal(rng) else posterior.draw_parameters(rng)
