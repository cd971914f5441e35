"""Binds each type of score to the operations of `scores.local`."""

from collections.abc import Callable
from typing import Any

from bnscale._utils.arrays import FloatArray, NodeIndices
from bnscale._utils.jit import inline, kernel
from bnscale._utils.opaque import allocate_handle, store_value
from bnscale.scores.additive import AdditiveScore, score_additive_additions, score_additive_family
from bnscale.scores.discrete import DiscreteScore, score_discrete_additions, score_discrete_family
from bnscale.scores.gaussian import (
    GaussianScore,
    score_gaussian_additions,
    score_gaussian_family,
    score_gaussian_removals,
)
from bnscale.scores.hybrid import HybridScore, score_hybrid_additions, score_hybrid_family
from bnscale.scores.local import Score, bind_additions, bind_family, bind_removals
from bnscale.scores.mixed import MixedScore, score_mixed_additions, score_mixed_family
from bnscale.scores.precounted import PrecountedScore, score_precounted_additions, score_precounted_family


def bind_score(value: Any) -> Score:
    """Return the handle through which kernels use `value`, the result of `LocalModel.create_score`."""
    _BINDERS[type(value)](score := allocate_handle(value), value)
    return score


@inline
def _score_gaussian_family(score: GaussianScore, child: int, parents: NodeIndices, _scratch: FloatArray) -> float:
    return score_gaussian_family(score, child, parents)


@kernel
def _bind_gaussian(score: Score, value: GaussianScore) -> None:
    store_value(score, value)
    bind_family(score, value, _score_gaussian_family)
    bind_additions(score, value, score_gaussian_additions)
    bind_removals(score, value, score_gaussian_removals)


@kernel
def _bind_discrete(score: Score, value: DiscreteScore) -> None:
    store_value(score, value)
    bind_family(score, value, score_discrete_family)
    bind_additions(score, value, score_discrete_additions)


@kernel
def _bind_additive(score: Score, value: AdditiveScore) -> None:
    store_value(score, value)
    bind_family(score, value, score_additive_family)
    bind_additions(score, value, score_additive_additions)


@kernel
def _bind_hybrid(score: Score, value: HybridScore) -> None:
    store_value(score, value)
    bind_family(score, value, score_hybrid_family)
    bind_additions(score, value, score_hybrid_additions)


@kernel
def _bind_mixed(score: Score, value: MixedScore) -> None:
    store_value(score, value)
    bind_family(score, value, score_mixed_family)
    bind_additions(score, value, score_mixed_additions)


@kernel
def _bind_precounted(score: Score, value: PrecountedScore) -> None:
    store_value(score, value)
    bind_family(score, value, score_precounted_family)
    bind_additions(score, value, score_precounted_additions)


_BINDERS: dict[type, Callable[[Score, Any], None]] = {
    GaussianScore: _bind_gaussian,
    DiscreteScore: _bind_discrete,
    AdditiveScore: _bind_additive,
    HybridScore: _bind_hybrid,
    MixedScore: _bind_mixed,
    PrecountedScore: _bind_precounted,
}
