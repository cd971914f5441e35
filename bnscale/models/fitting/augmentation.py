"""Data augmentation (Tanner and Wong 1987): alternately drawing the missing values and the parameters."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bnscale._utils.progress import StageProgress
from bnscale._utils.random import create_rng
from bnscale.models.additive import Logistic
from bnscale.models.fitting.estimation import estimate_node, take_newton_step
from bnscale.models.fitting.metropolis import LogisticPosterior
from bnscale.models.fitting.statistics import (
    FamilySums,
    SumsByNode,
    TrainingBatch,
    add_sums,
    gather_family,
    sum_batches,
)
from bnscale.models.inference.particles import MissingMasks, ParticleSampler
from bnscale.models.network import Network, Node, remove_incoming_edges
from bnscale.models.rows import find_missing
from bnscale.parallel.executor import Executor, Future

BURN_IN_COUNT = 60
DRAW_COUNT = 200
INITIAL_PARTICLE_COUNT = 64


class AugmentationResult(NamedTuple):
    mode: Network  # logistic nodes are expanded at its parameters
    mean_sums: SumsByNode  # of the completed rows
    draws: dict[str, np.ndarray]  # by node


@dataclass(frozen=True)
class _ShardState:
    batches: Sequence[TrainingBatch]  # without missing values
    masks: Sequence[MissingMasks]
    sums: FamilySums


@dataclass(frozen=True)
class AugmentationChain:
    """A chain that starts at `initial`, with a prior of weight `ess` and the sums `fixed` of all other rows.

    If `initial` `is_fitted`, the chain needs no search for the mode, and half of the burn-in.
    """

    initial: Network
    ess: float
    fixed: SumsByNode
    is_fitted: bool

    def run(
        self, shards: Sequence[Future[list[TrainingBatch]]], is_small: bool, executor: Executor, progress: StageProgress
    ) -> AugmentationResult:
        """Run on the `shards` that `executor` holds, and report to `progress`.

        A table that `is_small` is read by one task, which can also correct the logistic nodes' normal approximation.
        """
        if is_small:
            return executor.call(_run_in_task, self, list(shards))
        shared = executor.broadcast_value(self)
        states = [executor.submit(_complete_shard, shared, shard, index) for index, shard in enumerate(shards)]

        def redraw_rows(draw: Network, mode: Network, iteration: int) -> tuple[SumsByNode, Sequence[TrainingBatch]]:
            progress.update(iteration / (BURN_IN_COUNT + DRAW_COUNT))
            networks, first_index = executor.broadcast_value((draw, mode)), iteration * len(states)
            states[:] = [executor.submit(_advance_shard, networks, *call) for call in enumerate(states, first_index)]
            tasks = [executor.submit(operator.attrgetter("sums"), state) for state in states]
            return executor.reduce(operator.add, tasks).result().complete, ()

        return self.iterate(redraw_rows)

    def iterate(
        self, redraw_rows: Callable[[Network, Network, int], tuple[SumsByNode, Sequence[TrainingBatch]]]
    ) -> AugmentationResult:
        """`redraw_rows` takes a draw, the mode and the iteration, and returns the new sums and the rows, if local."""
        # Logistic nodes are expanded at `mode`, because a Newton step from a draw in the tails can diverge.
        mode = draw = self.initial
        logistic = [name for name, node in mode.additive.items() if isinstance(node, Logistic)]
        rng, draws = create_rng(1, "parameters"), {name: list[np.ndarray]() for name in mode.nodes}
        total: SumsByNode = {}
        for iteration in range(BURN_IN_COUNT // 2 if self.is_fitted else 0, BURN_IN_COUNT + DRAW_COUNT):
            sums, batches = redraw_rows(draw, mode, iteration)
            sums = add_sums(self.fixed, sums)
            if iteration < BURN_IN_COUNT // 2:
                mode = draw = take_newton_step(mode, mode.nodes, sums, self.ess)
                continue
            mode, nodes = take_newton_step(mode, logistic, sums, self.ess), list[Node]()
            for name, node in draw.nodes.items():
                if batches and isinstance(node, Logistic):
                    columns = gather_family(mode, node, batches)
                    posterior = LogisticPosterior(mode, node, columns, sums[name], self.fixed.get(name), self.ess)
                    nodes.append(node.replace_parameters(posterior.redraw_parameters(node.get_parameters(), rng)))
                else:
                    nodes.append(estimate_node(mode, mode[name], sums[name], self.ess, rng))
            draw = mode.replace_nodes(nodes)
            if iteration >= BURN_IN_COUNT:
                total = add_sums(total, sums)
                for node in nodes:
                    draws[node.name].append(node.get_parameters())
        means = {name: array / DRAW_COUNT for name, array in total.items()}
        return AugmentationResult(mode, means, {name: np.array(vectors) for name, vectors in draws.items()})


def _run_in_task(chain: AugmentationChain, shards: Sequence[Sequence[TrainingBatch]]) -> AugmentationResult:
    state = _complete_shard(chain, [batch for batches in shards for batch in batches], 0)

    def redraw_rows(draw: Network, mode: Network, iteration: int) -> tuple[SumsByNode, Sequence[TrainingBatch]]:
        nonlocal state
        state = _advance_shard((draw, mode), iteration, state)
        return state.sums.complete, state.batches

    return chain.iterate(redraw_rows)


def _complete_shard(chain: AugmentationChain, batches: Sequence[TrainingBatch], shard_index: int) -> _ShardState:
    """Start near the posterior, since redrawing one value at a time cannot cross a nearly deterministic table."""
    network, rng, masks = chain.initial, create_rng(1, "completion", shard_index), []
    sampler, particle_count = ParticleSampler(network, rng), INITIAL_PARTICLE_COUNT if chain.is_fitted else 1
    batches = [batch.copy() for batch in batches]
    for batch in batches:
        columns = batch.rows.get_columns(network)
        masks.append({name: mask for name in network.order if (mask := find_missing(columns[name])).any()})
        sampler.fill_missing(columns, particle_count)
    return _ShardState(batches, masks, FamilySums())


def _advance_shard(networks: tuple[Network, Network], task_index: int, state: _ShardState) -> _ShardState:
    """Redraw the missing values of `state` under the first of `networks`, and sum the rows under the second."""
    (draw, mode), rng = networks, create_rng(1, "augmentation", task_index)
    batches = [batch.copy() for batch in state.batches]  # Dask may reuse `state`
    for batch, missing in zip(batches, state.masks, strict=True):
        columns = {name: column[:, None] for name, column in batch.rows.get_columns(draw).items()}
        for in_regime, targets in batch.iter_regimes():
            sampler = ParticleSampler(remove_incoming_edges(draw, targets), rng)
            sampler.redraw_missing(columns, {name: mask & in_regime for name, mask in missing.items()})
    return replace(state, batches=batches, sums=sum_batches(mode, batches))
