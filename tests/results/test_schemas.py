import pandas as pd
import pyarrow as pa
import pytest

from bnscale.results.schemas import convert_to_arrow


def test_empty_table_gets_declared_types_and_column_order():
    table = convert_to_arrow("cpdag", pd.DataFrame(columns=["directed", "lag", "target", "source"]))
    expected = {"source": pa.string(), "target": pa.string(), "lag": pa.int64(), "directed": pa.bool_()}
    assert table.schema == pa.schema(expected)


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("unknown", ["source", "target"], "'unknown' is not declared"),
        ("best_dag", ["source", "target", "weight"], "weight"),
        ("cpdag", ["source", "target"], "directed"),
    ],
)
def test_schema_mismatch_is_rejected(name, columns, message):
    with pytest.raises(ValueError, match=message):
        convert_to_arrow(name, pd.DataFrame(columns=columns))
