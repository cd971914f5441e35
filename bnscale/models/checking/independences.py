"""Tests of the local Markov property: each variable is independent of its predecessors, given its parents."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.stats import chi2, false_discovery_control

from bnscale._utils.arrays import FloatArray
from bnscale._utils.progress import log
from bnscale.models.datasets import make_table_config, open_table
from bnscale.models.network import sort_topologically
from bnscale.models.row_sample import (
    RowSample,
    compute_numeric_features,
    encode_indicators,
    multiply_columns,
    submit_row_sample,
    sum_by_group,
)
from bnscale.models.run_data import make_run_table_config, open_run_table
from bnscale.models.structure import GraphLike, get_lag_origin, read_dag_spec

MAX_CONFIGURATIONS = 256  # with more, discrete parents act additively
MAX_STATE_FEATURES = 12  # of the most frequent states, which bounds the degrees of freedom
MIN_RESIDUAL_NORM = 1e-6  # relative to the feature, below which the parents determine it
COLUMNS = ["variable", "other", "given", "correlation", "statistic", "degrees_of_freedom", "rows", "pvalue"]


def check_independences(graph: GraphLike, table: Any = None, /, **settings: Any) -> pd.DataFrame:
    """Test, for each non-adjacent pair of `graph`, that `variable` is independent of `other` `given` its parents.

    `graph`, `table` and `settings` are as in `fit`. The rows are sorted by `pvalue`. `qvalue` is Benjamini and
    Hochberg's, and `correlation` is the largest canonical correlation of the two variables' residuals.
    """
    dag = read_dag_spec(graph)
    run, hidden = dag.run_config, set(dag.network.hidden if dag.network else ())
    table = dag.run_data if table is None and "data.path" not in settings else table
    if hidden or dag.model.loadings:
        log.warning("The model has hidden variables, so their children are not tested.")
    hidden_children = {name for _, name in dag.model.loadings}
    hidden_children |= {name for name, parents in dag.parents.items() if not hidden.isdisjoint(parents)}
    names = [name for name in sort_topologically(dag.parents) if name not in hidden]
    lagged = [name for name in names if run and run["annotations"]["time"] and get_lag_origin(name) in dag.parents]
    names = list(dict.fromkeys([*lagged, *names]))
    config = make_run_table_config(run, table, settings, True) if run else make_table_config(table, settings)
    types = config.data.types
    configured = {} if types == "auto" else types if isinstance(types, dict) else dict.fromkeys(names, types)
    with open_run_table(config, table) if run else open_table(config, table) as data:
        sample = submit_row_sample(data, names, {**configured, **dag.kinds}, dag.transforms)
        skipped = hidden_children.union(lagged)
        calls = [
            (sample, name, dag.parents[name], dag.model.list_products(name), names[:index], dag.model.ordinal)
            for index, name in enumerate(names)
            if name not in skipped
        ]
        tests = data.executor.gather(list(data.executor.map_tasks(_test_variable, calls)))
    result = pd.DataFrame([test for by_variable in tests for test in by_variable], columns=COLUMNS)
    result["qvalue"] = false_discovery_control(result["pvalue"].to_numpy(np.float64)) if len(result) else 1.0
    return result.sort_values(["pvalue", "correlation"], ascending=[True, False], ignore_index=True)


def _test_variable(
    sample: RowSample, name: str, parents: Sequence[str], products: Sequence[tuple[str, str]],
    predecessors: Sequence[str], ordinal: Collection[str],
) -> list[tuple[Any, ...]]:  # fmt: skip
    def regress_variable(rows: RowSample) -> tuple[FloatArray, FloatArray]:
        basis = _build_basis(rows, parents, products, ordinal)
        return basis, _compute_residuals(_compute_features(rows, name, ordinal), basis)

    family_rows = sample.select_rows(sample.find_usable_rows([name, *parents], [name]))
    if not family_rows.rows.row_count:
        return []
    family_fit, tests = regress_variable(family_rows), []
    for other in (other for other in predecessors if other not in parents):
        rows = family_rows.select_rows(family_rows.find_usable_rows([other], ()))
        if rows.rows.row_count:
            basis, residuals = family_fit if rows is family_rows else regress_variable(rows)
            other_residuals = _compute_residuals(_compute_features(rows, other, ordinal), basis)
            if residuals.size and other_residuals.size:
                tests.append((name, other, list(parents), *_test_residuals(residuals, other_residuals, basis, rows)))
    return tests


def _compute_features(rows: RowSample, name: str, ordinal: Collection[str]) -> FloatArray:
    if name in rows.network.continuous or name in ordinal:
        values = rows.get_numbers(name)
        return np.c_[values - values.mean(), abs(values - np.median(values))] if name in ordinal else values[:, None]
    codes = rows.get_column(name)
    return 1.0 * (codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:MAX_STATE_FEATURES])


def _build_basis(
    rows: RowSample, parents: Sequence[str], products: Sequence[tuple[str, str]], ordinal: Collection[str]
) -> FloatArray:
    """Return an orthonormal basis of splines of continuous `parents`, configurations of the others, and `products`."""
    discrete = [name for name in parents if name in rows.network.discrete]
    numbers = [rows.get_column(name) for name in parents if name not in discrete]
    blocks = [
        np.ones((rows.rows.row_count, 1)),
        *(compute_numeric_features(column, column, True) for column in numbers),
    ]
    for pair in products:
        factors = (_compute_features(rows, name, ordinal) for name in pair)
        blocks.append(multiply_columns(*((part - part.mean(axis=0)) / (part.std() or 1.0) for part in factors)))
    if discrete:
        codes = rows.rows.codes[rows.network.get_indices(discrete)]
        cells = np.unique(codes, axis=1, return_inverse=True)[1].ravel()
        groupings = [cells] if cells.max() < MAX_CONFIGURATIONS else codes
        blocks += [encode_indicators(grouping, int(grouping.max()) + 1) for grouping in groupings]
    return orth(np.hstack(blocks))


def _compute_residuals(features: FloatArray, basis: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the part of `features` that `basis` does not explain."""
    centered = features - features.mean(axis=0)
    centered /= np.where((norms := np.linalg.norm(centered, axis=0)) > 0, norms, 1.0)
    vectors, singular_values, _ = np.linalg.svd(centered - basis @ (basis.T @ centered), full_matrices=False)
    return vectors[:, singular_values > MIN_RESIDUAL_NORM]


def _test_residuals(first: FloatArray, second: FloatArray, basis: FloatArray, rows: RowSample) -> tuple[Any, ...]:
    """Take the smaller of two score statistics.

    Pillai's trace is too large if the variances depend on the parents or rows are grouped, and its sandwich form if
    two rare states never coincide.
    """
    covariance = first.T @ second
    products = multiply_columns(first, second)
    products = products if rows.groups is None else sum_by_group(products, rows.groups)
    sandwich = covariance.ravel() @ np.linalg.pinv(products.T @ products, 1e-10, hermitian=True) @ covariance.ravel()
    statistic = min(sandwich, (len(first) - basis.shape[1]) * np.sum(covariance**2))
    return np.linalg.norm(covariance, 2), statistic, covariance.size, len(first), chi2.sf(statistic, covariance.size)
