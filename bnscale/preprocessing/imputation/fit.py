"""Imputes missing values with draws from a model of each variable given the others.

A mean, or a draw from the marginal, would be independent of the variable's neighbors. That weakens their edges to it,
and creates edges among them where the variable should have explained their association. The models are fitted to a
sample of rows by stochastic EM, as in imputation by chained equations.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bnscale._utils.arrays import BoolArray, Float32Array, FloatArray, IntArray
from bnscale._utils.progress import StageProgress
from bnscale.io.dataset import CELLS_PER_BATCH, Dataset
from bnscale.parallel.executor import Executor, Future
from bnscale.preprocessing.batch import RowBatch, compute_mean_std, invert_positive
from bnscale.preprocessing.imputation import sampler
from bnscale.preprocessing.imputation.predictors import LEAF, DecisionTree, SparseRegression, fit_regression, fit_tree
from bnscale.preprocessing.pipeline import PipelineBuilder, TransformPipeline, apply_pipeline
from bnscale.preprocessing.profile import DataProfile, profile_dataset
from bnscale.preprocessing.shards import CodedShard, LabeledShard, Levels, wrap_shards

MIN_ROUNDS, MAX_ROUNDS = 2, 6
ROWS_PER_ROUND = 35
SWEEPS_PER_ROUND = 5
NEW_CANDIDATES = 16
MAX_INDICATOR_LEVELS = 32
QUANTILES = 256
_JOINT_ROUNDS = 2

Predictor = SparseRegression | DecisionTree
PrecisionFit = Callable[[FloatArray], FloatArray]  # from complete standardized rows to their inverse covariance


def impute_dataset(
    dataset: Dataset, names: Sequence[str], levels: Levels, has_missing: BoolArray, executor: Executor,
    progress: StageProgress,
) -> Dataset:  # fmt: skip
    """Return `dataset` with those of `names` imputed that `has_missing` marks. The names in `levels` are discrete."""
    dataset = wrap_shards(dataset, levels, CodedShard, executor)
    return wrap_shards(
        impute_codes(dataset, names, levels, has_missing, executor, progress), levels, LabeledShard, executor
    )


def impute_codes(
    dataset: Dataset, names: Sequence[str], levels: Levels, has_missing: BoolArray, executor: Executor,
    progress: StageProgress, draw_count: int = 1, fit_precision: Future[PrecisionFit] | None = None,
) -> Dataset:  # fmt: skip
    """Like `impute_dataset`, for discrete columns that hold codes. Continuous cells average `draw_count` draws.

    With `fit_precision`, for continuous columns only, the final regressions are those of one joint Gaussian.
    """
    level_counts = np.array([max(len(levels[name]), 1) if name in levels else 0 for name in names])
    profile = profile_dataset(dataset, names, executor, progress)
    builder = executor.submit(_fit_imputer, profile, tuple(names), level_counts, has_missing, draw_count, fit_precision)
    return apply_pipeline(dataset, builder, executor, None)


def _fit_imputer(
    profile: DataProfile, names: Sequence[str], level_counts: IntArray, has_missing: BoolArray, draw_count: int,
    fit_precision: PrecisionFit | None,
) -> PipelineBuilder:  # fmt: skip
    sample = RowBatch(np.array(profile.sample, order="F"), profile.row_indices)
    is_missing, targets = np.isnan(sample.values), np.flatnonzero(has_missing).tolist()
    variables, row_count = _describe_variables(profile, level_counts), len(sample.values)
    features = _list_features(sample.values, variables)
    # The observed values as the models predict them: codes, or standardized numbers.
    centers = np.where(level_counts, 0, variables["mean"])
    scales = np.where(level_counts, 1, invert_positive(variables["deviation"]))
    outcomes = {i: (sample.values[~is_missing[:, i], i] - centers[i]) * scales[i] for i in targets}
    # Twice the log likelihood that the best of this many irrelevant features rarely gains.
    min_gain = 2 * math.log(len(features) + 1) + math.log(row_count) / 2 + math.log(max(len(features) / row_count, 1))

    def fit_model(target: int, table: Float32Array, candidates: IntArray) -> Predictor:
        predictors = table.take(candidates, axis=0).compress(~is_missing[:, target], axis=1).T
        model: Predictor
        if level_counts[target]:
            model = fit_tree(predictors, outcomes[target].astype(np.int64), level_counts[target], min_gain)
        else:
            model = fit_regression(predictors, outcomes[target], min_gain)
        return model._replace(selected=np.concatenate([candidates, [LEAF]])[model.selected])

    no_features = np.empty((0, row_count), np.float32)
    models = {target: fit_model(target, no_features, np.empty(0, np.int64)) for target in targets}
    current = replace(sample, values=sample.values.copy(order="F"))
    for round_index in range(int(np.clip(row_count // ROWS_PER_ROUND, MIN_ROUNDS, MAX_ROUNDS))):
        conditionals = _pack_models(features, variables, models)
        sampler.redraw_missing(conditionals, current, is_missing, SWEEPS_PER_ROUND, f"round {round_index}")
        table = _evaluate_features(features, current.values)
        candidates = _screen_features(models, outcomes, is_missing, table, features["variable"])
        models = {target: fit_model(target, table, candidates[target]) for target in targets}
    for _ in range(_JOINT_ROUNDS if fit_precision and len(features) == len(names) else 0):
        assert fit_precision
        current = replace(sample, values=sample.values.copy(order="F"))
        sampler.Imputer(_pack_models(features, variables, models), draw_count).apply(current)
        rows = _evaluate_features(features, current.values).T.astype(np.float64)
        precision = fit_precision(rows)
        models = {target: _derive_regression(rows, ~is_missing[:, target], precision, target) for target in targets}
    builder = PipelineBuilder(TransformPipeline(names, names), sample, profile.has_all_rows)
    builder.add(sampler.Imputer(_pack_models(features, variables, models), draw_count))
    return builder.finalize()


def _derive_regression(table: FloatArray, rows: BoolArray, precision: FloatArray, target: int) -> SparseRegression:
    """Return the regression of `target` on the other columns that `precision` implies, with its residuals in `rows`."""
    selected = np.setdiff1d(np.flatnonzero(precision[target]), target)
    coefficients = -precision[target, selected] / precision[target, target]
    residuals = (table[:, target] - table[:, selected] @ coefficients)[rows]
    return SparseRegression(selected, coefficients, residuals.mean(), residuals - residuals.mean())


def _describe_variables(profile: DataProfile, level_counts: IntArray) -> np.ndarray:
    variables = np.zeros(len(level_counts), sampler.VARIABLE)
    means, deviations = compute_mean_std(profile.sample)
    minima, maxima = np.nan_to_num(profile.summary.minima), np.nan_to_num(profile.summary.maxima)
    variables["level_count"], variables["mean"] = level_counts, np.clip(means, minima, maxima)
    variables["deviation"] = np.where(minima < maxima, deviations, 0.0)
    variables["minimum"] = minima - variables["deviation"]
    variables["maximum"] = maxima + variables["deviation"]
    return variables


def _list_features(sample: FloatArray, variables: np.ndarray) -> np.ndarray:
    features = []
    for index in np.flatnonzero(variables["deviation"]).tolist():
        variable, values = variables[index], sample[:, index]
        if not variable["level_count"]:
            features.append((index, sampler.VALUE, variable["mean"], 1 / variable["deviation"]))
            continue
        counts = np.bincount(values[~np.isnan(values)].astype(np.int64))
        by_frequency = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        # With two levels, one indicator determines the other.
        indicator_count = 1 if len(by_frequency) == 2 else MAX_INDICATOR_LEVELS
        features += [(index, level, 0.0, 1.0) for level in by_frequency[:indicator_count]]
    return np.array(features, sampler.FEATURE)


def _evaluate_features(features: np.ndarray, values: FloatArray) -> Float32Array:
    """Return the `features` of the rows `values`, with shape (features, rows)."""
    table = np.empty((len(features), len(values)), np.float32)
    for row, (variable, level, center, scale) in zip(table, features.tolist(), strict=True):
        row[:] = (values[:, variable] - center) * scale if level == sampler.VALUE else values[:, variable] == level
    return table


def _screen_features(
    models: dict[int, Predictor], outcomes: dict[int, FloatArray], is_missing: BoolArray, table: Float32Array,
    feature_variables: IntArray,
) -> dict[int, IntArray]:  # fmt: skip
    """Return each model's features, and those most correlated with its residuals. These include the other parents
    of the variable's children, which are marginally independent of the variable itself."""
    z_scores = table - table.mean(axis=1, keepdims=True)
    z_scores *= invert_positive(z_scores.std(axis=1, keepdims=True)).astype(np.float32)
    candidates, targets = {}, list(models)
    step = max(CELLS_PER_BATCH // (4 * max(table.shape)), 1)
    for start in range(0, len(targets), step):
        group = targets[start : start + step]
        residuals = [_compute_residuals(models[target], outcomes[target], is_missing[:, target]) for target in group]
        products = np.concatenate(residuals) @ z_scores.T
        products *= products
        for target, squares in zip(group, np.split(products, np.cumsum(list(map(len, residuals)))), strict=False):
            scores = squares.sum(axis=0)
            scores[slice(*feature_variables.searchsorted([target, target + 1]))] = -1
            count = min(NEW_CANDIDATES, len(scores))
            best = scores.argpartition(-count)[len(scores) - count :]
            union = {*best[scores[best] >= 0].tolist(), *models[target].selected.tolist()} - {LEAF}
            candidates[target] = np.array(sorted(union), np.int64)
    return candidates


def _compute_residuals(model: Predictor, outcome: FloatArray, is_missing: BoolArray) -> Float32Array:
    """Return one row of residuals, or one for each level, with 0 where the outcome is missing."""
    if isinstance(model, DecisionTree):
        levels = np.argsort(-model.probabilities[0], kind="stable")[:MAX_INDICATOR_LEVELS]
        observed = (outcome == levels[:, None]) - model.probabilities.T[levels].take(model.leaves, axis=1)
    else:
        observed = model.residuals[None]
    residuals = np.zeros((len(observed), len(is_missing)), np.float32)
    for row, values in zip(residuals, observed, strict=True):
        row[~is_missing] = values
    return residuals


def _pack_models(features: np.ndarray, variables: np.ndarray, models: dict[int, Predictor]) -> sampler.PackedModels:
    """Pack the `models` into flat arrays for the sampling kernel."""
    variables, quantiles = variables.copy(), np.zeros((len(variables), QUANTILES))
    components = np.zeros(sum(len(model.selected) for model in models.values()), sampler.COMPONENT)
    probabilities, end, offset = [np.empty(0)], 0, 0
    for target, model in models.items():
        variable, block = variables[target], components[end : end + len(model.selected)]
        variable["first_component"], variable["end_component"] = end, (end := end + len(block))
        block["feature"] = model.selected
        if isinstance(model, DecisionTree):
            block["parameter"], block["child"] = model.thresholds, model.children
            block["probability_offset"] = offset + np.arange(len(block)) * model.probabilities.shape[1]
            probabilities.append(model.probabilities.ravel())
            offset += model.probabilities.size
        elif row_count := len(model.residuals):
            block["parameter"], variable["intercept"] = model.coefficients, model.intercept
            degrees_of_freedom = max(row_count - len(block) - 1, 1)
            variable["residual_deviation"] = math.sqrt(model.residuals @ model.residuals / degrees_of_freedom)
            quantiles[target] = np.sort(model.residuals)[np.arange(1, 2 * QUANTILES, 2) * row_count // (2 * QUANTILES)]
    quantiles -= quantiles.mean(axis=1, keepdims=True)
    quantiles *= invert_positive(quantiles.std(axis=1, keepdims=True))
    return sampler.PackedModels(features, variables, components, np.concatenate(probabilities), quantiles)
