"""Averaging the estimates of an effect over adjustment sets, weighted by their posterior probabilities."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtr, stdtrit

from bnscale.models.effects.graphs import Adjustment
from bnscale.models.effects.regression import Estimate

MIN_ANSWER_PROBABILITY = 0.05  # of an alternative that makes the effect unidentified


def summarize_mixture(components: Sequence[Sequence[Estimate]], weights: Any, level: float) -> dict[str, float]:
    """Return the mean and central `level` interval of a mixture of `components`: t distributions, or exact draws."""
    if not components:
        return {"estimate": 0.0, "low": 0.0, "high": 0.0}
    sizes = np.array([len(group) for group in components])
    values, errors, degrees = np.array([estimate for group in components for estimate in group]).T
    masses, tail = np.repeat(weights / sizes, sizes) / np.sum(weights), (1 - level) / 2

    def compute_excess(point: float, probability: float) -> float:
        return masses @ stdtr(degrees, (point - values) / errors) - probability

    if errors.all():
        margins = -2 * stdtrit(degrees, tail) * errors
        bracket, tolerance = ((values - margins).min(), (values + margins).max()), 1e-9 * errors.min()
        low, high = (brentq(compute_excess, *bracket, (mass,), tolerance) for mass in (tail, 1 - tail))
    else:
        low, high = np.quantile(values, [tail, 1 - tail], weights=masses, method="inverted_cdf")
    return {"estimate": float(masses @ values), "low": float(low), "high": float(high)}


def list_answers(
    adjustments: Sequence[Adjustment], components: Sequence[Sequence[Estimate]], weights: Any, path_probability: float,
    level: float,
) -> list[dict[str, Any]]:  # fmt: skip
    """Return the effect under each distinct set of `adjustments` and without a path, most probable first."""
    indices_by_set, answers = defaultdict(list), list[dict[str, Any]]()
    for index, adjustment in enumerate(adjustments):
        indices_by_set[adjustment.covariates].append(index)
    for covariates, indices in indices_by_set.items():
        summary = summarize_mixture([components[index] for index in indices], weights[indices], level)
        probability = float(weights[indices].sum() * path_probability)
        answers.append({"probability": probability, **summary, "adjustment_set": list(covariates)})
    if path_probability < 1:
        answers.append(
            {"probability": 1 - path_probability, **summarize_mixture([], [], level), "adjustment_set": None}
        )
    return sorted(answers, key=lambda answer: -answer["probability"])


def is_identified(answers: Sequence[Mapping[str, Any]]) -> bool:
    """Return whether nearly all `answers` agree with the first: on the existence of a path, and within its interval."""
    first = answers[0]
    conflicting = (
        answer["probability"]
        for answer in answers
        if (answer["adjustment_set"] is None) != (first["adjustment_set"] is None)
        or answer["low"] > first["high"]
        or answer["high"] < first["low"]
    )
    return sum(conflicting) < MIN_ANSWER_PROBABILITY
