"""The log-likelihood of a table, split by variable."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale.io.table_shard import TableShard
from bnscale.models.batches import iter_batches, list_required_columns
from bnscale.models.encoding import encode_rows
from bnscale.models.inference.exact import DEFAULT_MEMORY
from bnscale.models.inference.rowwise import compute_row_log_likelihoods
from bnscale.models.network import Network, remove_incoming_edges
from bnscale.models.rows import find_missing, make_unobserved_rows


def sum_log_likelihoods(network: Network, table: pa.Table, given: Collection[str] = ()) -> pd.DataFrame:
    """Return each `variable` of `network` with its observed `rows` in `table` and their total `log_likelihood`.

    A value is conditional on the observed values before it in topological order, which in a complete row is the same
    as on its parents. So the terms add up to the rows' log-likelihood, also with missing values or hidden variables.
    The variables `given` were set by an intervention or lie in the past: they are cut from their parents, not scored.
    """
    given = [name for name in network.measured if name in given]
    network = remove_incoming_edges(network, given)
    names = [*given, *(name for name in network.order if name not in network.hidden and name not in given)]
    totals, counts = dict.fromkeys(names, 0.0), dict.fromkeys(names, 0)
    for _, batch in iter_batches(network, TableShard(table), list_required_columns(network, names, table.schema)):
        rows = encode_rows(network, batch, names, strict=False)
        is_incomplete = rows.is_incomplete
        complete, incomplete = (rows.select(mask).get_columns(network) for mask in (~is_incomplete, is_incomplete))
        prefix, previous = make_unobserved_rows(network, int(is_incomplete.sum())), np.zeros(is_incomplete.sum())
        for name in names:
            counts[name] += int(np.count_nonzero(~find_missing(rows.get_column(network, name))))
            totals[name] += network[name].compute_log_density(complete).sum()
            if name in network.transforms:
                totals[name] += network.transforms[name].compute_log_slope(complete[name]).sum()
            if prefix.row_count:
                prefix.get_column(network, name)[:] = incomplete[name]
                current = compute_row_log_likelihoods(network, prefix, DEFAULT_MEMORY)
                totals[name], previous = totals[name] + (current - previous).sum(), current
    return pd.DataFrame(
        [(name, counts[name], totals[name]) for name in network.measured if name not in given],
        columns=["variable", "rows", "log_likelihood"],
    )
