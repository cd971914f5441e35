"""Testing from the rows of two runs whether the strength of an edge differs between them, for any variable types.

Under the null hypothesis, the condition changes the target's intercept and the effects of its other parents, but not
that of the source. A score test then adds the product of the condition and the source.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from bnscale._utils.arrays import BoolArray, FloatArray
from bnscale.models.effects.regression import LOGISTIC_PRECISION, apply_link, fit_regression
from bnscale.models.fitting.terms import get_state_values
from bnscale.models.row_sample import (
    RowSample,
    compute_numeric_features,
    encode_indicators,
    multiply_columns,
    submit_row_sample,
    sum_by_group,
)
from bnscale.models.run_data import make_run_table_config, open_run_table
from bnscale.models.structure import DagSpec, needs_preprocessing
from bnscale.parallel.connect import connect_executor

MAX_INTERACTION_WEIGHTS = 128
MIN_ROWS_PER_WEIGHT = 10
MIN_SCORE_VARIANCE = 0.02  # of a logistic score; a row with probability ½ contributes up to 0.25
EDGES_PER_TASK = 16


class EdgeTest(NamedTuple):
    source: str
    target: str
    covariates: Sequence[str]  # the target's other parents


def compute_change_pvalues(runs: Sequence[DagSpec], tests: Sequence[EdgeTest]) -> list[float]:
    """Return a p-value for each of `tests` from the tables of the two `runs`, or NaN if the rows do not allow one."""
    names = sorted({name for test in tests for name in (test.source, test.target, *test.covariates)})
    configs = [
        make_run_table_config(run.run_config, run.run_data, {}, needs_preprocessing(run.run_config)) for run in runs
    ]
    ordinal = set(runs[0].model.ordinal) & set(runs[1].model.ordinal)
    curved = {name for run in runs for edge in run.model.nonlinear for name in edge}
    # Slopes are comparable only on one scale, so a variable that a single run logged gets a spline instead.
    first, second = (run.transforms for run in runs)
    curved |= first.keys() ^ second.keys()
    transforms = {
        name: max(first[name], second[name], key=lambda transform: transform.offset or 0.0)
        for name in first.keys() & second.keys()
    }
    with connect_executor(configs[0].cluster) as executor, ExitStack() as stack:
        samples = []
        for run, config in zip(runs, configs, strict=True):
            table = stack.enter_context(open_run_table(config, run.run_data, executor))
            samples.append(submit_row_sample(table, names, run.kinds, transforms))
        parts = (tests[start : start + EDGES_PER_TASK] for start in range(0, len(tests), EDGES_PER_TASK))
        tasks = executor.map_tasks(_test_edges, ((samples, part, ordinal, curved) for part in parts))
        return [pvalue for pvalues in executor.gather(list(tasks)) for pvalue in pvalues]


def _test_edges(
    samples: Sequence[RowSample], tests: Sequence[EdgeTest], ordinal: Collection[str], curved: Collection[str]
) -> list[float]:
    return [_test_edge(samples, test, ordinal, curved) for test in tests]


def _test_edge(
    samples: Sequence[RowSample], test: EdgeTest, ordinal: Collection[str], curved: Collection[str]
) -> float:
    names = [test.source, test.target, *test.covariates]
    masks = [sample.find_usable_rows(names, [test.target]) for sample in samples]
    is_discrete = [[name in sample.network.discrete for name in names] for sample in samples]
    if is_discrete[0] != is_discrete[1] or not all(mask.any() for mask in masks):
        return math.nan
    columns = {name: _join_column(samples, masks, name, name in ordinal) for name in names}
    condition = np.repeat([0, 1], [mask.sum() for mask in masks])
    matrix, changes = _build_design(columns, test, condition[:, None], curved)
    outcome = columns[test.target]
    if outcome.dtype.kind == "f":
        scores = _compute_scores(matrix, changes, outcome - outcome.mean(), is_logistic=False)
    else:
        # Each state against the commonest, on the rows of those two: a multinomial model (Begg and Gray 1984).
        reference = np.bincount(outcome).argmax()
        scores = np.zeros((outcome.max() + 1, *changes.shape))
        for state in np.setdiff1d(outcome, [reference]):
            rows = np.isin(outcome, [reference, state])
            scores[state, rows] = _compute_scores(matrix[rows], changes[rows], 1.0 * (outcome[rows] == state), True)
        scores = np.hstack(list(scores))
    if scores.size and any(sample.groups is not None for sample in samples):
        labels = [np.flatnonzero(mask) if sample.groups is None else sample.groups[mask]
                  for sample, mask in zip(samples, masks, strict=True)]  # fmt: skip
        scores = sum_by_group(scores, 2 * np.concatenate(labels).astype(np.int64) + condition)
    variances, vectors = np.linalg.eigh(scores.T @ scores)
    # Where a state is predicted perfectly, tiny residuals of one sign would otherwise pass for evidence.
    floor = 1e-9 * variances.max(initial=0.0) if outcome.dtype.kind == "f" else MIN_SCORE_VARIANCE
    if not (is_used := variances > floor).any():
        return math.nan
    squares = (scores.sum(axis=0) @ vectors) ** 2
    return float(chdtrc(is_used.sum(), (squares[is_used] / (variances[is_used] + floor)).sum()))


def _join_column(samples: Sequence[RowSample], masks: Sequence[BoolArray], name: str, is_ordinal: bool) -> np.ndarray:
    """Return the selected values of `name` in all `samples`: integer codes if it is nominal, and otherwise floats."""
    parts, codes = [], dict[str, int]()
    for sample, mask in zip(samples, masks, strict=True):
        values = sample.get_column(name)[mask]
        if node := sample.network.discrete.get(name):
            by_state = [codes.setdefault(state, len(codes)) for state in node.states]
            values = (get_state_values(node) if is_ordinal else np.array(by_state))[values]
        parts.append(values)
    return np.concatenate(parts)


def _build_design(
    columns: Mapping[str, np.ndarray], test: EdgeTest, condition: np.ndarray, curved: Collection[str]
) -> tuple[FloatArray, FloatArray]:
    """Return the features of the null model, and those that a change in the source's effect would add."""

    def compute_features(name: str) -> FloatArray:
        if (values := columns[name]).dtype.kind == "f":
            return compute_numeric_features(values, values, name in curved)
        return encode_indicators(values, values.max() + 1)[:, 1:]

    source, cells = compute_features(test.source), np.ones((len(condition), 1))
    additive = list(test.covariates)
    # Nominal parents interact with each other and with the source, as in a table, if the rows suffice.
    if nominal := [name for name in test.covariates if columns[name].dtype.kind != "f"]:
        codes = np.unique([columns[name] for name in nominal], axis=1, return_inverse=True)[1].ravel()
        weight_count = (codes.max() + 1) * (source.shape[1] + 2)
        if weight_count <= min(MAX_INTERACTION_WEIGHTS, len(codes) // MIN_ROWS_PER_WEIGHT):
            cells, additive = (
                encode_indicators(codes, codes.max() + 1),
                [name for name in additive if name not in nominal],
            )
    base = np.hstack([cells, *map(compute_features, additive)])
    by_cell = multiply_columns(cells, source)
    return np.hstack([base, condition * base, by_cell]), condition * source


def _compute_scores(matrix: FloatArray, changes: FloatArray, outcome: FloatArray, is_logistic: bool) -> FloatArray:
    """Return each row's term of the efficient score for the features `changes`, in the regression on `matrix`."""
    weights, inverse = fit_regression(
        matrix, outcome, is_logistic, np.full(matrix.shape[1], LOGISTIC_PRECISION * is_logistic)
    )
    means, slopes = apply_link(matrix @ weights, is_logistic)
    return (changes - matrix @ (inverse @ ((matrix.T * slopes) @ changes))) * (outcome - means)[:, None]
