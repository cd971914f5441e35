import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse

from bnscale.io.checkpoints.archive import ArchiveWriter, read_archive
from bnscale.learners.single_graph import LearnedDag
from bnscale.stats.design import ExperimentDesign


def serialize_value(value):
    ArchiveWriter(value).write(file := io.BytesIO())
    return file.getvalue()


def serialize_and_read(value):
    return read_archive(io.BytesIO(serialize_value(value)))


def to_comparable(value):
    """Return the types, order and bits of `value` in a form that == can compare."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple):
        return type(value), [to_comparable(item) for item in value]
    if isinstance(value, dict | ExperimentDesign):
        return type(value), to_comparable(list((value if isinstance(value, dict) else vars(value)).items()))
    return type(value), repr(value)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
dtypes = st.sampled_from([bool, np.uint8, np.int32, np.uint64, np.float32, np.float64])
numeric_arrays = arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0))
values = st.recursive(
    scalars | numeric_arrays | numeric_arrays.map(np.transpose) | st.floats().map(np.float64),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers() | st.text(), inner)
        | st.builds(LearnedDag, inner, inner)
        | st.builds(ExperimentDesign, inner, inner)
    ),
    max_leaves=12,
)


@given(st.lists(values, min_size=3, max_size=3))
def test_round_trip_is_exact(value):
    assert to_comparable(serialize_and_read(value)) == to_comparable(value)


def test_round_trip_preserves_the_layout_of_matrices_and_frames():
    unsorted = sparse.csr_array(([1.0, 0.0, 3.0], [2, 0, 1], [0, 2, 3]), shape=(2, 3))
    frame = pd.DataFrame({"source": np.int32([3, 1]), "probability": [0.5, np.nan]}, index=[7, 2])
    by_column = np.asfortranarray(np.ones((3, 4)))
    matrix, table, array = serialize_and_read([unsorted, frame, by_column])
    assert (matrix.indices.tolist(), matrix.data.tolist(), matrix.shape) == ([2, 0, 1], [1, 0, 3], (2, 3))
    pd.testing.assert_frame_equal(table, frame, check_exact=True)
    assert array.flags.f_contiguous
    assert array.flags.writeable


@pytest.mark.parametrize("value", [np.array([{}]), object(), abs, frozenset({1}), pytest.ExitCode.OK])
def test_values_that_need_pickle_are_rejected(value):
    with pytest.raises(TypeError):
        ArchiveWriter([value])


def test_other_formats_and_foreign_classes_are_rejected():
    def make_archive(value, version=1, array=None):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as members:
            members.writestr("manifest.json", json.dumps({"format_version": version, "value": value}))
            if array is not None:
                with members.open("0.npy", "w") as member:
                    np.save(member, array)
        return file

    assert read_archive(make_archive(["list", 1])) == [1]
    for file in (
        make_archive(1, version=2),
        make_archive(["pstats:FunctionProfile"]),
        make_archive(["bnscale.api:learn"]),
        make_archive(["array", 0], array=np.array([{}])),
    ):
        with pytest.raises(ValueError, match=r"format_version|not a bnscale dataclass|pickle"):
            read_archive(file)


def test_a_flipped_bit_is_detected():
    archive_bytes = bytearray(serialize_value(np.arange(10_000.0)))
    archive_bytes[len(archive_bytes) // 2] ^= 1
    with pytest.raises(zipfile.BadZipFile):
        read_archive(io.BytesIO(archive_bytes))
