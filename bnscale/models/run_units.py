"""Expressing a run's preprocessing in a network, so that evidence and answers are in the units of the user's table."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale.models.cpd import format_state
from bnscale.models.network import Network
from bnscale.models.structure import get_lag_origin
from bnscale.models.units import UnitTransform
from bnscale.preprocessing.discretization import Discretizer
from bnscale.preprocessing.fitted import FittedPreprocessing
from bnscale.preprocessing.pipeline import TransformPipeline
from bnscale.preprocessing.transforms import LogTransform, MaskColumns, NormalScores, SelectLeadingColumns

MIN_OUTER_SCORE = 1.5  # a column with a smaller one has so many ties at that end that its scores are far from normal

_COLUMNWISE_STEPS = (SelectLeadingColumns, MaskColumns, LogTransform, NormalScores, Discretizer)


def extract_transforms(pipeline: TransformPipeline, names: Iterable[str]) -> dict[str, UnitTransform]:
    """Return the logarithm or normal scores that `pipeline` applies to each of `names`, unless other columns matter."""
    transforms = _extract_columnwise_transforms(pipeline)
    selected = {name: transforms.get(name) or transforms.get(get_lag_origin(name)) for name in names}
    return {
        name: transform
        for name, transform in selected.items()
        if transform and (transform.offset is not None or abs(transform.scores[[0, -1]]).min() > MIN_OUTER_SCORE)
    }


def attach_discretization(network: Network, fitted: FittedPreprocessing) -> Network:
    """Return `network`, which was fitted to the levels that `fitted` gives, as a network that reads the table's values.

    Levels become intervals where each depends on its own column alone. Otherwise the network stores `fitted`.
    """
    pipeline, nodes = fitted.pipeline, []
    if not (pipeline.transforms and isinstance(discretizer := pipeline.transforms[-1], Discretizer)):
        return network
    is_columnwise = all(isinstance(step, _COLUMNWISE_STEPS) for step in pipeline.transforms)
    transforms = _extract_columnwise_transforms(pipeline)
    cuts_by_name = dict(zip(pipeline.output_names, discretizer.cuts.T, strict=True))
    for name, node in network.discrete.items():
        if (origin := name if name in cuts_by_name else get_lag_origin(name)) not in cuts_by_name:
            continue
        nodes.append(node := copy.copy(node))
        if not is_columnwise:
            node.states = tuple(map(format_level, node.states))
            continue
        labels = list(map(format_state, fitted.labels[origin]))
        cuts = cuts_by_name[origin][[labels.index(state) for state in node.states[:-1]]]
        node.cuts = transforms[origin].to_table_units(cuts) if origin in transforms else cuts
        node.states = _format_intervals(node.cuts)
    result = network.replace_nodes(nodes)
    if not is_columnwise:
        discretized = {name: fitted.labels[name] for name in pipeline.output_names}
        result.preprocessing = replace(fitted, output_names=list(discretized), levels={}, labels=discretized).to_bytes()
    return result


def format_level(label: object) -> str:
    """Return the state name of the level `label`. It is not a number, so that no raw value is mistaken for it."""
    return f"level {format_state(label)}"


def _extract_columnwise_transforms(pipeline: TransformPipeline) -> dict[str, UnitTransform]:
    for step in takewhile(lambda step: isinstance(step, _COLUMNWISE_STEPS), pipeline.transforms):
        if isinstance(step, LogTransform):
            return dict.fromkeys(pipeline.output_names, UnitTransform(step.pseudo_count))
        if isinstance(step, NormalScores):
            return {
                name: UnitTransform(knots=step.knots[start:end], scores=step.scores[start:end])
                for name, (start, end) in zip(pipeline.output_names, pairwise(step.starts), strict=True)
                if end - start > 1
            }
    return {}


def _format_intervals(cuts: FloatArray) -> tuple[str, ...]:
    bounds: Sequence[str] = ()
    for digit_count in range(6, 18):
        bounds = [f"{cut:.{digit_count}g}" for cut in (-np.inf, *cuts, np.inf)]
        if len(set(bounds)) == len(bounds):
            break
    return tuple(f"({low}, {high}{')' if high == 'inf' else ']'}" for low, high in pairwise(bounds))
