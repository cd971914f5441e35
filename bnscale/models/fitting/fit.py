"""Fitting a network's parameters to a table, with one task for each shard."""

import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from bnscale._utils.arrays import Int32Array
from bnscale._utils.progress import StageTimer
from bnscale._utils.random import create_rng
from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.io.dataset import Shard
from bnscale.io.levels import Level, find_discrete_candidates
from bnscale.io.missing import warn_of_suspect_levels
from bnscale.models.batches import iter_batches, list_required_columns
from bnscale.models.datasets import ShardedTable, make_table_config, open_table
from bnscale.models.encoding import encode_rows, estimate_column_scales
from bnscale.models.fitting.augmentation import AugmentationChain
from bnscale.models.fitting.estimation import estimate_parameters, validate_ess
from bnscale.models.fitting.initialization import drop_empty_variables, extend_states, initialize_network
from bnscale.models.fitting.iterative import fit_iteratively
from bnscale.models.fitting.statistics import FamilyStatistic, FamilySums, TrainingBatch, compute_expected_sums
from bnscale.models.fitting.terms import build_additive_network, select_additive_nodes
from bnscale.models.inference.exact import DEFAULT_MEMORY
from bnscale.models.network import Network, get_stored_sums
from bnscale.models.rows import EncodedRows, concatenate_rows, make_unobserved_rows
from bnscale.models.run_data import make_run_table_config, open_run_table
from bnscale.models.run_units import attach_discretization, extract_transforms
from bnscale.models.structure import DagSpec, GraphLike, read_dag_spec
from bnscale.preprocessing.fitted import FittedPreprocessing
from bnscale.stats.provider.levels import discover_levels
from bnscale.stats.provider.reduce import compute_statistic

SAMPLE_ROW_COUNT = 8192  # for the centers, scales and knots of additive nodes
MAX_SINGLE_TASK_ROWS = 50_000
MAX_SINGLE_TASK_CELLS = 1_000_000
MAX_QUICK_CELLS = 60_000
MAX_QUICK_PARAMETERS = 1000
NODE_OVERHEAD_ROWS = 3000  # take as long to redraw as the fixed cost of a node in an iteration


def fit(
    graph: GraphLike, table: Any = None, /, *, ess: float = 1.0, memory: float = DEFAULT_MEMORY,
    draws: bool | None = None, **settings: Any,
) -> Network:  # fmt: skip
    """Fit parameters for `graph`, any input of `read_dag`, to `table`, any input of `bnscale.learn`.

    For a run, `table` defaults to the run's data. `ess` is the equivalent sample size of the priors; 0 gives maximum
    likelihood. `memory` limits each EM task's inference, in GB. `settings` are `data` and `cluster` keys.

    `draws` says whether to store posterior draws for credible intervals where no conjugate posterior exists: for
    logistic nodes, and after EM. By default they are stored for small tables.
    """
    validate_ess(ess)
    dag = read_dag_spec(graph)
    run = dag.run_config
    table = dag.run_data if table is None and "data.path" not in settings else table
    config = make_run_table_config(run, table, settings) if run else make_table_config(table, settings)
    with open_run_table(config, table) if run else open_table(config, table) as data:
        network = _fit_shards(_build_initial_network(dag, config.data.types, data), ess, memory, draws, data)
        return attach_discretization(network, data.preprocessing) if data.preprocessing else network


def update(network: Network, table: Any, /, *, memory: float = DEFAULT_MEMORY, **settings: Any) -> Network:
    """Refit `network` to its stored statistics plus the rows of `table`. `memory` and `settings` are as in `fit`."""
    if network.ess is None or len(get_stored_sums(network)) < len(network.nodes):
        raise InputError(
            "The network stores no counts or moments, so it cannot be updated. "
            "Fit it with bnscale and save it as .json: BIF stores only probabilities."
        )
    with open_table(make_table_config(table, settings), table) as data:
        require_columns(network.measured, data)
        derived = FittedPreprocessing.from_bytes(network.preprocessing).output_names if network.preprocessing else ()
        names = [name for name, node in network.discrete.items() if node.cuts is None]
        names = [name for name in names if name not in derived and name not in network.hidden]
        states = discover_states(names, dict.fromkeys(names, "discrete"), data)
        return _fit_shards(extend_states(network, states), network.ess, memory, None, data)


def _build_initial_network(dag: DagSpec, types: Any, data: ShardedTable) -> Network:
    source, executor, model = dag.network, data.executor, dag.model
    names = source.measured if source else list(dag.parents)
    require_columns(names, data)
    configured = {} if types == "auto" else types if isinstance(types, dict) else dict.fromkeys(names, types)
    require_columns(() if dag.run_config else configured, data)
    kinds = {**configured, **dag.kinds} if dag.run_config else {**dag.kinds, **configured}
    declared = {name: states for name, states in dag.states.items() if kinds[name] == "discrete"}
    states = declared | discover_states([name for name in names if name not in declared], kinds, data)
    if not dag.run_config:  # a run has warned already
        warn_of_suspect_levels(states)
    continuous = [name for name in names if name not in states]
    transforms = {name: dag.transforms[name] for name in continuous if name in dag.transforms}
    if dag.run_preprocessing:
        transforms |= extract_transforms(FittedPreprocessing.from_bytes(dag.run_preprocessing).pipeline, continuous)
    hidden = source.hidden if source else tuple(dict.fromkeys(factor for factor, _ in model.loadings))
    scales = {name: (0.0, 1.0) for name in hidden if name not in states}
    for shard in data.shards:
        if remaining := [name for name in continuous if name not in scales]:
            scales |= executor.call(estimate_column_scales, shard, remaining, transforms)

    parents = drop_empty_variables(dag.parents, states, scales)
    for factor, name in model.loadings:
        if name in parents:
            parents[name] = (*parents[name], factor)
            parents.setdefault(factor, ())
    state_counts = {name: len(states[name]) for name in parents if name in states}
    additive = {name: parents[name] for name in select_additive_nodes(parents, model, state_counts, data.row_count)}
    nodes = initialize_network(parents | dict.fromkeys(additive, ()), states, scales).nodes
    transforms = {name: transform for name, transform in transforms.items() if name in nodes}
    base = Network(nodes.values(), None, hidden, transforms, source.preprocessing if source else None)
    for name in declared if source else ():
        base.discrete[name].cuts = source.discrete[name].cuts  # type: ignore[union-attr]
    if not (additive or hidden):
        return base
    shared, columns = executor.broadcast_value(base), list_required_columns(base, base.measured, data.schema)
    fraction = SAMPLE_ROW_COUNT / data.row_count
    calls = [(shared, shard, columns, fraction, index) for index, shard in enumerate(data.shards)]
    return executor.call(build_additive_network, shared, additive, model, list(executor.map_tasks(_sample_rows, calls)))


def _sample_rows(network: Network, shard: Shard, columns: Sequence[str], fraction: float, index: int) -> EncodedRows:
    rng, samples = create_rng(1, "fit sample", index), [make_unobserved_rows(network, 0)]
    for _, batch in _read_batches(network, shard, columns, None, ()):
        samples.append(batch.rows.select(rng.random(batch.rows.row_count) < fraction))
    return concatenate_rows(samples)


def require_columns(names: Collection[str], data: ShardedTable) -> None:
    """Raise `InputError` unless `data` has all of `names`."""
    columns = set(data.schema.names)
    if absent := [name for name in names if name not in columns]:
        raise InputError(
            f"The data has no column {format_name_list(absent)}; it has {format_name_list(data.schema.names)}."
            + format_suggestion(absent[0], data.schema.names)
        )


def discover_states(names: Sequence[str], kinds: Mapping[str, str], data: ShardedTable) -> dict[str, list[Level]]:
    """Return the states in `data` of those of `names` that are discrete, by `kinds` or by their values."""
    candidates = find_discrete_candidates(pa.schema([data.schema.field(name) for name in names]), kinds)
    with StageTimer().measure_stage("states") as progress:
        return discover_levels(data.shards, candidates, data.executor, progress)


def _fit_shards(initial: Network, ess: float, memory: float, draws: bool | None, data: ShardedTable) -> Network:
    executor, initial_future = data.executor, data.executor.broadcast_value(initial)
    targets = [[name for name in names if name in initial.nodes] for names in data.targets]
    columns, shards = (
        list_required_columns(initial, initial.measured, data.schema),
        zip_longest(data.shards, data.regimes),
    )
    calls = [(initial_future, shard, columns, regimes, targets) for shard, regimes in shards]
    get_incomplete_batches = cache(lambda: list(executor.map_tasks(_read_incomplete_batches, calls)))

    def run_e_step(network: Network) -> FamilySums:
        current = executor.broadcast_value(network)
        sums = [executor.submit(compute_expected_sums, current, shard, memory) for shard in get_incomplete_batches()]
        return executor.reduce(operator.add, sums).result()

    is_small = data.row_count * len(initial.nodes) <= MAX_SINGLE_TASK_CELLS and data.row_count <= MAX_SINGLE_TASK_ROWS
    with StageTimer().measure_stage("fit") as progress:
        observed = compute_statistic(FamilyStatistic(initial), _read_batches, calls, executor, progress).result()
        if initial.additive or initial.hidden:
            batches = list(executor.map_tasks(_read_all_batches, calls))
            return fit_iteratively(initial, ess, observed, batches, is_small, draws, executor, progress)
    network = estimate_parameters(initial, ess, observed, run_e_step)
    if (
        observed.incomplete_row_count
        and ess
        and (_is_augmentation_quick(initial, observed) if draws is None else draws)
    ):
        with StageTimer().measure_stage("posterior draws") as progress:
            chain = AugmentationChain(network, ess, observed.complete, is_fitted=True)
            for name, vectors in chain.run(get_incomplete_batches(), is_small, executor, progress).draws.items():
                network[name].draws = vectors
    return network


def _is_augmentation_quick(initial: Network, observed: FamilySums) -> bool:
    """Return whether draws after EM take about two seconds at most. An update lacks the earlier incomplete rows."""
    parameter_count = sum(len(node.get_parameters()) for node in initial.nodes.values())
    cell_count = len(initial.nodes) * (observed.incomplete_row_count + NODE_OVERHEAD_ROWS)
    return cell_count <= MAX_QUICK_CELLS and parameter_count <= MAX_QUICK_PARAMETERS and not get_stored_sums(initial)


def _read_batches(
    network: Network, shard: Shard, columns: Sequence[str], regimes: Int32Array | None, targets: Sequence[Sequence[str]]
) -> Iterator[tuple[Network, TrainingBatch]]:
    start = 0
    for _, batch in iter_batches(network, shard, columns):
        batch_regimes = None if regimes is None else regimes[start : start + batch.num_rows]
        yield network, TrainingBatch(encode_rows(network, batch, network.measured), batch_regimes, targets)
        start += batch.num_rows


def _read_all_batches(*arguments: Any) -> list[TrainingBatch]:
    return [batch for _, batch in _read_batches(*arguments)]


def _read_incomplete_batches(*arguments: Any) -> list[TrainingBatch]:
    return [batch.select(batch.rows.is_incomplete) for _, batch in _read_batches(*arguments)]
