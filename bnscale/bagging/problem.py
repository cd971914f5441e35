"""The problem of one bag."""

from dataclasses import replace

from bnscale.scores.local_models.base import ProblemSpec
from bnscale.scores.local_models.gaussian import make_gaussian_parameters
from bnscale.scores.problem import Problem, build_problem
from bnscale.scores.scan import allows_single_precision
from bnscale.stats.sufficient import SufficientStatistics

_MAX_SQUARES = 1e20  # and its reciprocal; float32 then has range to spare for the products


def build_bag_problem(spec: ProblemSpec, half: SufficientStatistics) -> Problem:
    """Build the problem `spec` on the half-sample `half`, with products in float32 if its score tolerates that."""
    moments = spec.variables.moments
    if moments and spec.standardize and spec.features is None and spec.variables.is_continuous.all():
        squares = moments.squares[moments.squares > 0]
        parameters = make_gaussian_parameters(spec.settings, len(moments.squares), spec.get_penalty(half.row_count))
        is_in_range = bool(((squares < _MAX_SQUARES) & (squares > 1 / _MAX_SQUARES)).all())
        half = replace(half, allows_rounding=is_in_range and allows_single_precision(parameters, half.row_count))
    return build_problem(spec, half)
