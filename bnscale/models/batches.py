"""Reading a shard of the user's table as batches with a network's variables."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from bnscale.io.dataset import Shard, is_text
from bnscale.models.network import Network


def list_required_columns(network: Network, names: Sequence[str], schema: pa.Schema) -> list[str]:
    """Return the columns of `schema` that determine the variables `names` of `network`."""
    if network.preprocessing is None:
        return list(names)
    from bnscale.preprocessing.fitted import FittedPreprocessing

    available, inputs = set(schema.names), FittedPreprocessing.from_bytes(network.preprocessing).input_names
    return list(dict.fromkeys([*names, *(name for name in inputs if name in available)]))


def iter_batches(network: Network, shard: Shard, columns: Sequence[str]) -> Iterator[tuple[pa.RecordBatch, ...]]:
    """Yield each batch of the `columns` of `shard`, as it is and after the `preprocessing` of `network`."""
    batches = (batch for batch in shard.iter_batches(columns) if batch.num_rows)
    if network.preprocessing is None:
        yield from ((batch, batch) for batch in batches)
        return
    from bnscale.models.run_units import format_level
    from bnscale.preprocessing.fitted import FittedPreprocessing

    fitted = FittedPreprocessing.from_bytes(network.preprocessing)
    for batch in batches:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        present = [name for name in fitted.output_names if name in arrays]
        if not all(is_text(arrays[name].type) for name in present):  # simulated rows have the state names already
            absent = [name for name in fitted.pipeline.input_names if name not in arrays]
            levels = fitted.transform_frame(batch.to_pandas().reindex(columns=[*arrays, *absent]))
            arrays |= {name: pa.array(levels[name].map(format_level, "ignore"), pa.string()) for name in present}
        yield batch, pa.record_batch(arrays)
