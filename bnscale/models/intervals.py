"""Credible intervals for the probabilities of a fitted network."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from bnscale.exceptions import InputError
from bnscale.models.network import Network
from bnscale.models.posterior import discount_sums


def credible_intervals(network: Network, level: float = 0.95) -> pd.DataFrame:
    """Return a row for each table entry of `network`, with the central `level` interval of its Beta posterior.

    Only rows that observed a variable's whole family narrow its intervals: EM's expected counts are not evidence.
    """
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level}.")
    tables = []
    for name, node in network.tabular.items():
        if not network.ess or node.counts is None:
            break
        strength = discount_sums(node).sum(axis=-1, keepdims=True) + network.ess * len(node.states) / node.table.size
        alpha, beta = strength * node.table, strength * (1 - node.table)
        tails = (1 - level) / 2, (1 + level) / 2
        low, high = (np.where(node.table < 1, betaincinv(alpha, beta, tail), 1.0).ravel() for tail in tails)
        labels = ([f"{parent}={state}" for state in network.discrete[parent].states] for parent in node.parents)
        cells = product([name], map(", ".join, product(*labels)), node.states)
        table = pd.DataFrame(cells, columns=["variable", "given", "state"])
        tables.append(table.assign(probability=node.table.ravel(), low=low, high=high, count=node.counts.ravel()))
    if not 0 < len(tables) == len(network.tabular):
        raise InputError("Credible intervals require probability tables that were fitted with an ess above 0.")
    return pd.concat(tables, ignore_index=True)
