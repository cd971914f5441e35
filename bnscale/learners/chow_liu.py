"""`chow-liu`: the tree with the most mutual information (Chow and Liu 1968)."""

from functools import partial
from itertools import compress

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale._utils.math import NEG_INF
from bnscale.config.method import MethodSettings
from bnscale.exceptions import InputError, format_name_list
from bnscale.graph.dag import make_empty_edges
from bnscale.learners.base import Learner
from bnscale.learners.single_graph import LearnedDag, run_single_graph
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.scores.problem import Problem
from bnscale.search.batch_scoring import compute_addition_gains, get_allowed_parents, get_required_parents
from bnscale.search.branching import find_maximum_branching


def _check_required_parents(_settings: MethodSettings, spec: DatasetSpec) -> None:
    if names := list(compress(spec.names, spec.constraints.nodes["required_parents"] > 1)):
        raise InputError(
            f"chow-liu gives a variable one parent, but knowledge.required gives {format_name_list(names)} more. "
            "Use method.name polytree or search."
        )


def _learn_tree(problem: Problem, _settings: MethodSettings, _rng: np.random.Generator) -> LearnedDag:
    posterior, size = problem.to_likelihood().create_posterior(), problem.variable_count

    def compute_gains(child: int) -> FloatArray:
        gains = np.full(size + 1, NEG_INF)
        if len(required := get_required_parents(problem.constraints, child)):
            gains[required] = 0.0
        else:
            candidates = get_allowed_parents(problem.constraints, child)
            gains[candidates], gains[-1] = compute_addition_gains(posterior, child, candidates[:0], candidates), 0.0
        return gains

    return LearnedDag(find_maximum_branching(size, compute_gains) if problem.max_parents else make_empty_edges())


LEARNER = Learner(partial(run_single_graph, _learn_tree), _check_required_parents, uses_prior_mean=False)
