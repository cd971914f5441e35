"""Draws a row's missing values by Gibbs sampling, from each variable's distribution given its predictors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, UInt64Array
from bnscale._utils.jit import inline, kernel
from bnscale._utils.random import draw_integer, draw_uniform
from bnscale.preprocessing.batch import RowBatch
from bnscale.preprocessing.imputation.predictors import LEAF
from bnscale.preprocessing.noise import draw_column_keys, hash_cell

SWEEPS = 20
VALUE = -1

# A predictor: a continuous variable's standardized value (level == VALUE), or the indicator of a discrete level.
FEATURE = np.dtype([("variable", np.int64), ("level", np.int64), ("center", float), ("scale", float)])
# A term of a regression, with its coefficient as `parameter`, or a node of a tree, with its threshold.
COMPONENT = np.dtype([("feature", "i8"), ("parameter", float), ("child", "i8"), ("probability_offset", "i8")])
VARIABLE = np.dtype(
    [
        ("level_count", np.int64),  # 0 if continuous
        ("first_component", np.int64),
        ("end_component", np.int64),
        ("intercept", float),
        ("residual_deviation", float),
        ("mean", float),
        ("deviation", float),
        ("minimum", float),
        ("maximum", float),
    ]
)


class PackedModels(NamedTuple):
    features: np.ndarray  # FEATURE
    variables: np.ndarray  # VARIABLE
    components: np.ndarray  # COMPONENT
    probabilities: FloatArray  # of each node's levels
    residual_quantiles: FloatArray  # for each variable, evenly spaced quantiles of its standardized residuals


@dataclass(frozen=True)
class Imputer:
    conditionals: PackedModels
    draw_count: int = 1  # a continuous cell gets the mean of this many draws

    def apply(self, batch: RowBatch) -> None:
        is_missing = np.isnan(batch.values)
        redraw_missing(self.conditionals, batch, is_missing, SWEEPS)
        is_averaged = is_missing & (self.conditionals.variables["level_count"] == 0)
        totals = batch.values[is_averaged]
        for index in range(1, self.draw_count):
            redraw_missing(self.conditionals, batch, is_missing, 1, f"draw {index}")
            totals += batch.values[is_averaged]
        batch.values[is_averaged] = totals / self.draw_count


def redraw_missing(
    model: PackedModels, batch: RowBatch, is_missing: BoolArray, sweep_count: int, purpose: str = "filling"
) -> None:
    """Redraw the cells `is_missing` of `batch`, starting from their current values or else from the marginals."""
    column_count = batch.values.shape[1]
    key = draw_column_keys(0, purpose, 1)
    scratch = (np.empty(column_count), np.empty(column_count, np.int64), np.empty(1, np.uint64))
    _redraw_rows(model, batch.values.T, is_missing.T, batch.row_indices, key, sweep_count, *scratch)


@kernel
def _redraw_rows(
    model: PackedModels, columns: FloatArray, is_missing: BoolArray, rows: IntArray, key: UInt64Array,
    sweep_count: int, values: FloatArray, targets: IntArray, rng_state: UInt64Array,
) -> None:  # fmt: skip
    for row in range(len(rows)):
        rng_state[0] = hash_cell(key[0], rows[row])
        count = 0
        for variable in range(len(values)):
            values[variable] = columns[variable, row]
            targets[count] = variable
            count += is_missing[variable, row]
        for index in range(count):
            if np.isnan(values[targets[index]]):
                values[targets[index]] = _draw_value(model, targets[index], values, False, rng_state)
        for _ in range(sweep_count if count > 1 else 1):
            for index in range(count):
                values[targets[index]] = _draw_value(model, targets[index], values, True, rng_state)
        for index in range(count):
            columns[targets[index], row] = values[targets[index]]


@inline
def _draw_value(
    model: PackedModels, variable: int, values: FloatArray, is_conditional: bool, rng_state: UInt64Array
) -> float:
    spec = model.variables[variable]
    if spec["level_count"]:
        node = model.components[spec["first_component"]]
        while is_conditional and node["feature"] != LEAF:
            is_above = _evaluate_feature(model, node["feature"], values) > node["parameter"]
            node = model.components[spec["first_component"] + node["child"] + is_above]
        level, remaining = 0, draw_uniform(rng_state) - model.probabilities[node["probability_offset"]]
        while remaining > 0 and level + 1 < spec["level_count"]:
            level += 1
            remaining -= model.probabilities[node["probability_offset"] + level]
        return level
    noise = model.residual_quantiles[variable, draw_integer(rng_state, model.residual_quantiles.shape[1])]
    if not is_conditional:
        return spec["mean"] + spec["deviation"] * noise
    value = spec["intercept"] + spec["residual_deviation"] * noise
    for index in range(spec["first_component"], spec["end_component"]):
        term = model.components[index]
        value += term["parameter"] * _evaluate_feature(model, term["feature"], values)
    # Regressions that were fitted separately need not be compatible, so the chain could diverge.
    return min(max(spec["mean"] + spec["deviation"] * value, spec["minimum"]), spec["maximum"])


@inline
def _evaluate_feature(model: PackedModels, feature_index: int, values: FloatArray) -> float:
    feature = model.features[feature_index]
    value = values[feature["variable"]]
    return (value - feature["center"]) * feature["scale"] if feature["level"] == VALUE else value == feature["level"]
