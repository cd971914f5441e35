"""Converting pandas DataFrames to Arrow tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale.exceptions import InputError
from bnscale.io.tables.gene_names import make_names_unique
from bnscale.io.text_values import MISSING_TOKENS


def convert_frame_to_arrow(
    frame: pd.DataFrame, preserve_index: bool, mixed_as_text: bool = False, missing_codes: Sequence[str] = ()
) -> pa.Table:
    """Convert `frame`. Among other values, strings must mean missing, by default or as one of `missing_codes`.

    If `mixed_as_text` is true, such a column becomes text instead.
    """
    frame = frame.set_axis(make_names_unique(list(map(str, frame.columns))), axis="columns")
    if preserve_index and frame.index.inferred_type.startswith("mixed") and frame.index.nlevels == 1:
        frame.index = frame.index.astype(str)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.SparseDtype):
            frame[name] = frame[name].sparse.to_dense()
        elif isinstance(dtype, pd.CategoricalDtype) and isinstance(dtype.categories, pd.IntervalIndex):
            frame[name] = frame[name].cat.rename_categories(str)  # the output of pd.cut
        elif isinstance(dtype, np.dtype) and not dtype.isnative:
            frame[name] = frame[name].to_numpy().astype(dtype.newbyteorder("="))
        elif pd.api.types.is_object_dtype(dtype) and _is_mixed_with_text(frame[name]):
            if mixed_as_text:
                frame[name] = frame[name].astype("string")
                continue
            frame[name] = frame[name].mask(frame[name].isin([*MISSING_TOKENS, *missing_codes]).to_numpy(), None)
            if _is_mixed_with_text(frame[name]):
                example = next(value for value in frame[name] if isinstance(value, str))
                raise InputError(
                    f"Column {name!r} mixes text, such as {example!r}, with other values. If that means missing, add "
                    "it to data.missing; otherwise convert the column to numbers or to text."
                )
    try:
        return pa.Table.from_pandas(frame, preserve_index=preserve_index, nthreads=1)
    except pa.ArrowException as error:
        raise InputError(f"A column is neither numeric nor text: {'. '.join(map(str, error.args))}.") from error


def _is_mixed_with_text(column: pd.Series) -> bool:
    is_mixed = pd.api.types.infer_dtype(column, skipna=True).startswith("mixed")
    return is_mixed and any(isinstance(value, str) for value in column)
