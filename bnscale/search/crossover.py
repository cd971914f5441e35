"""Partition crossover: a DAG at least as good as two others, taking each region from the one that scores higher."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from bnscale._utils.arrays import FloatArray
from bnscale.graph.dag import Edges
from bnscale.graph.matrices import build_edge_matrix


def cross_dags(first: Edges, second: Edges, gains: FloatArray) -> Edges:
    """Recombine two DAGs. `gains` is each node's log posterior in `second` minus that in `first`.

    Each node starts as one region. Regions merge if the DAGs direct an edge between them oppositely, or if the choices
    made for them form a cycle. Ties go to `second`, which lets a search move among DAGs of equal score.
    """
    variable_count = len(gains)
    first_matrix, second_matrix = build_edge_matrix(first, variable_count), build_edge_matrix(second, variable_count)
    changed_nodes = np.unique((first_matrix - second_matrix).nonzero()[1])
    links = first_matrix.multiply(second_matrix.T)
    while True:
        _, regions = connected_components(links, directed=False)
        uses_second = (np.bincount(regions, gains) > -1e-7)[regions]
        offspring = np.concatenate([first[~uses_second[first[:, 1]]], second[uses_second[second[:, 1]]]])
        component_count, components = connected_components(
            build_edge_matrix(offspring, variable_count), connection="strong"
        )
        if component_count == variable_count:
            return offspring
        representatives = np.empty(component_count, np.int64)
        representatives[components[changed_nodes]] = changed_nodes
        cycle_links = np.column_stack([changed_nodes, representatives[components[changed_nodes]]])
        links = links + build_edge_matrix(cycle_links, variable_count)
