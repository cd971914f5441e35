"""Screening: one vectorized scan finds the few possible parents that can be among a node's top candidates."""

from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import Float32Array, FloatArray, NodeIndices
from bnscale._utils.jit import inline, subroutine
from bnscale._utils.math import find_index
from bnscale._utils.opaque import get_value
from bnscale._utils.single_precision import HALF, clip_below
from bnscale.graph.constraints import allows_edge
from bnscale.scores.gaussian import GaussianScore
from bnscale.scores.posterior import Posterior
from bnscale.scores.scan import (
    EXCLUDED,
    GaussianScan,
    ParentMask,
    create_mask,
    create_scan,
    scan_gains,
    start_scan,
    update_mask,
)

_MIN_SCREENED_PARENTS = 256  # fewer are scored as quickly without it, and it need not be compiled
_LANE_COUNT = 64
_ROUNDING_MARGIN = np.float32(0.05)  # in log units


class CandidateScreen(NamedTuple):
    scan: GaussianScan
    mask: ParentMask
    gains: Float32Array  # rows: of all regulators, of those before the child in the order, and of those after it
    lanes: Float32Array


def create_screen(posterior: Posterior, max_parents: int) -> CandidateScreen | None:
    """Return the workspace for families of up to `max_parents`, or None if `posterior` would not gain from one."""
    possible_parents = np.flatnonzero(posterior.constraints.nodes["may_be_parent"]).astype(np.int32)
    if not isinstance(get_value(posterior.score), GaussianScore) or len(possible_parents) < _MIN_SCREENED_PARENTS:
        return None
    scan = create_scan(posterior.score, possible_parents, max_parents)
    gains, lanes = np.empty((3, len(scan.regulators)), np.float32), np.empty(_LANE_COUNT, np.float32)
    return CandidateScreen(scan, create_mask(scan, len(posterior.constraints.nodes)), gains, lanes)


@subroutine
def screen_candidates(
    posterior: Posterior, screen: CandidateScreen, child: int, parents: NodeIndices, times: FloatArray, top_count: int,
    candidates: NodeIndices,
) -> int:  # fmt: skip
    """List in `candidates` a superset of the `top_count` best additions to `parents`, and return their number.

    As in `RankedCandidates`, those before `child` in `times` and those after it are ranked separately.
    """
    constraints, mask, regulators, count = posterior.constraints, screen.mask, screen.scan.regulators, 0
    gains, earlier, later = screen.gains[0], screen.gains[1], screen.gains[2]
    update_mask(mask, constraints, child)
    start_scan(screen.scan, child)
    scan_gains(screen.scan, child, parents, mask.is_open, gains)
    for parent in parents:
        gains[mask.columns[parent]] = EXCLUDED
    for index in range(constraints.nodes[child]["first_pair"], constraints.nodes[child]["end_pair"]):
        source = candidates[count] = constraints.pairs[index]["source"]  # its gain lacks its edge prior
        if allows_edge(constraints, source, child) and find_index(parents, source) < 0:
            gains[mask.columns[source]] = EXCLUDED
            count += 1
    time = times[child]
    for column in range(len(gains)):
        is_later = times[np.uint32(regulators[column])] > time
        earlier[column] = EXCLUDED if is_later else gains[column]
        later[column] = gains[column] if is_later else EXCLUDED
    earlier_threshold = _bound_top_gains(earlier, screen.lanes, top_count)
    later_threshold = _bound_top_gains(later, screen.lanes, top_count)
    for column in range(len(gains)):
        if (earlier[column] > earlier_threshold) | (later[column] > later_threshold):
            candidates[count] = regulators[column]
            count += 1
    return count


@inline
def _bound_top_gains(gains: Float32Array, lanes: Float32Array, top_count: int) -> np.float32:
    """Return a value below the `top_count` largest `gains`, from the maxima of strided `lanes`."""
    lanes[:], bound = EXCLUDED, HALF * EXCLUDED
    for start in range(0, len(gains), len(lanes)):
        part = gains[start : start + len(lanes)]
        for lane in range(len(part)):
            lanes[lane] = clip_below(part[lane], lanes[lane])
    for maximum in lanes:
        if maximum > bound:
            rank = np.int32(0)
            for lane in range(len(lanes)):
                rank = np.int32(rank + (lanes[lane] >= maximum))
            bound = maximum if rank >= top_count else bound
    return bound - _ROUNDING_MARGIN - abs(bound) * np.float32(1e-5)
