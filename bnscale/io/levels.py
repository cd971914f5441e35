"""Inferring which columns are discrete, and encoding their values as level codes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnscale._utils.arrays import UInt8Array
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.codes import map_codes
from bnscale.io.dataset import Shard, get_value_type, is_number, is_text, is_variable_type
from bnscale.io.numeric import iter_matrices

MAX_LEVELS = 255
MISSING_CODE = 255
MAX_INFERRED_LEVELS = 32

Level = str | float | bool


@dataclass(frozen=True)
class DiscreteCandidates:
    """Columns that may be discrete. Each is decided by its own values."""

    columns: tuple[str, ...]
    is_certain: bool  # non-numeric, or discrete in data.types: too many levels is then an error
    checks_head: bool = True  # false once the columns are known to be discrete in another shard

    def accept_levels(self, name: str, levels: Sequence[Level]) -> bool:
        """Return whether the column `name` can be discrete, given its distinct values `levels`."""
        if not self.is_certain:
            return len(levels) <= MAX_INFERRED_LEVELS and all(float(level).is_integer() for level in levels)
        if len(levels) > MAX_LEVELS:
            raise InputError(
                f"Column {name!r} has more than {MAX_LEVELS} distinct values ({format_name_list(map(str, levels), 3)}),"
                " the limit for a discrete variable. If they are identifiers, exclude the column with data.variables;"
                " if they are numbers, store them as numbers and let the column be continuous."
            )
        return True


@dataclass(frozen=True)
class ObservedLevels:
    """The levels and the number of non-missing values of each discrete column, over a set of rows."""

    levels: dict[str, set[Level]]
    observed_counts: dict[str, int]

    def __add__(self, other: "ObservedLevels") -> "ObservedLevels":
        return ObservedLevels(
            {name: levels | other.levels[name] for name, levels in self.levels.items()},
            {name: count + other.observed_counts[name] for name, count in self.observed_counts.items()},
        )


@dataclass(frozen=True)
class EncodedShard:
    """A shard's discrete columns. Codes are local to the shard: they index its `levels`, in order of discovery."""

    codes: dict[str, UInt8Array]
    levels: dict[str, list[Level]]

    @property
    def row_count(self) -> int:
        return len(next(iter(self.codes.values())))

    def summarize_levels(self) -> ObservedLevels:
        """Return the levels and non-missing counts, without the rows."""
        counts = {name: int(np.count_nonzero(codes != MISSING_CODE)) for name, codes in self.codes.items()}
        return ObservedLevels({name: set(levels) for name, levels in self.levels.items()}, counts)


def find_discrete_candidates(schema: pa.Schema, declared_types: Mapping[str, str]) -> list[DiscreteCandidates]:
    """Group the columns of `schema` that may be discrete. `declared_types` holds the types set in data.types."""
    certain: list[str] = []
    numeric: list[str] = []
    for field in schema:
        name, value_type = field.name, get_value_type(field.type)
        if not is_variable_type(value_type):
            raise InputError(
                f"Column {name!r} has the type {value_type}, not numbers or text. Exclude it with data.variables."
            )
        if declared_types.get(name) == "continuous":
            if is_text(value_type):
                raise InputError(f"Column {name!r} contains text, so it cannot be continuous. Check data.types.")
        elif declared_types.get(name) == "discrete" or not is_number(field.type):
            certain.append(name)
        else:
            numeric.append(name)
    groups = ((certain, True), (numeric, False))
    return [DiscreteCandidates(tuple(columns), is_certain) for columns, is_certain in groups if columns]


def encode_shard(shard: Shard, candidates: DiscreteCandidates) -> EncodedShard | None:
    """Encode those columns `candidates` of `shard` that are discrete. Return None if none is."""
    names = list(candidates.columns)
    if not candidates.is_certain and candidates.checks_head:
        # The leading rows reject nearly every continuous column, without hashing it.
        head = np.sort(next(iter_matrices(shard, names), np.empty((0, len(names))))[:256], axis=0)
        has_few_levels = (head[1:] > head[:-1]).sum(axis=0) < MAX_INFERRED_LEVELS
        names = list(compress(names, has_few_levels & ~(head > np.floor(head)).any(axis=0)))
    codebooks: dict[str, dict[Level, int]] = {name: {} for name in names}
    chunks: dict[str, list[UInt8Array]] = {name: [] for name in names}
    for batch in shard.iter_batches(names) if names else ():
        for name, column in zip(names, batch.columns, strict=True):
            if name not in chunks:
                continue
            (values, indices), code_of = _factorize_column(column), codebooks[name]
            if not candidates.accept_levels(name, list(dict.fromkeys([*code_of, *filter(_is_present, values)]))):
                del chunks[name]
                continue
            codes = [
                code_of.setdefault(value, len(code_of)) if _is_present(value) else MISSING_CODE for value in values
            ]
            row_codes = np.empty(len(indices), np.uint8)
            if len(codes) > MISSING_CODE:
                row_codes = np.array(codes, np.uint8).take(indices)
            else:
                map_codes(np.array(codes, np.uint8), indices.astype(np.uint8), row_codes)
            chunks[name].append(row_codes)
    row_codes_by_name = {name: np.concatenate([np.empty(0, np.uint8), *arrays]) for name, arrays in chunks.items()}
    return EncodedShard(row_codes_by_name, {name: list(codebooks[name]) for name in chunks}) if chunks else None


def merge_levels(
    candidates: DiscreteCandidates, shard_levels: Sequence[Mapping[str, Collection[Level]] | None]
) -> dict[str, list[Level]]:
    """Return the sorted union of `shard_levels` for each of `candidates` that is discrete in all shards together."""
    shards = [shard or {} for shard in shard_levels]
    names = [name for name in candidates.columns if all(name in shard for shard in shards)]
    merged = {name: sorted({level for shard in shards for level in shard[name]}) for name in names}
    return {name: levels for name, levels in merged.items() if candidates.accept_levels(name, levels)}


def _factorize_column(column: pa.Array) -> tuple[list[Level | None], np.ndarray]:
    """Return the distinct values, truncated if there are far too many, and each row's index into them."""
    is_dictionary = pa.types.is_dictionary(column.type)
    if (is_dictionary or pa.types.is_integer(column.type)) and len(column) > column.null_count == 0:
        # Small non-negative integers are already valid indices, so they need no hashing.
        indices = (column.indices if is_dictionary else column).to_numpy()
        if (count := int(indices.view(f"u{indices.itemsize}").max()) + 1) <= MAX_INFERRED_LEVELS:  # negative is large
            buffer = indices.astype(np.uint8, copy=False).tobytes()  # searching bytes stops at the first match
            values = column.dictionary[:count].to_pylist() if is_dictionary else range(count)
            used = [value if index in buffer else None for index, value in enumerate(values)]
            return used, np.frombuffer(buffer, np.uint8)
    if is_dictionary:
        column = column.dictionary_decode()  # its dictionary may contain values that no row uses
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return encoded.dictionary[: 2 * MAX_LEVELS].to_pylist(), encoded.indices.to_numpy()


def _is_present(value: Level | None) -> TypeGuard[Level]:
    return value is not None and value == value  # NaN is unequal to itself
