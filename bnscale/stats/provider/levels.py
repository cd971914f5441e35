"""Level discovery, and the mapping of each shard's level codes to those of the whole table."""

from collections.abc import Sequence

import numpy as np

from bnscale._utils.arrays import UInt8Array
from bnscale._utils.progress import StageProgress
from bnscale.io.codes import map_codes
from bnscale.io.dataset import Shard
from bnscale.io.levels import DiscreteCandidates, EncodedShard, ObservedLevels, encode_shard, merge_levels
from bnscale.parallel.executor import Executor, Future
from bnscale.stats.variables import LevelCatalog


def discover_levels(
    shards: Sequence[Shard | Future], candidates: Sequence[DiscreteCandidates], executor: Executor,
    progress: StageProgress | None = None,
) -> dict[str, list]:  # fmt: skip
    """Return the sorted levels of the `candidates` columns that are discrete in all `shards`."""
    catalog = encode_shards(shards, LevelCatalog((), {}, {}), candidates, executor, progress, keep_codes=False)[0]
    return {name: list(levels) for name, levels in catalog.levels.items()}


def encode_shards(
    shards: Sequence[Shard | Future], catalog: LevelCatalog, candidates: Sequence[DiscreteCandidates],
    executor: Executor, progress: StageProgress | None, keep_codes: bool = True,
) -> tuple[LevelCatalog, list[list[Future[EncodedShard | None]]]]:  # fmt: skip
    """Extend `catalog` by the `candidates` that are discrete, and return each group's encoded `shards`."""
    encoded_groups = []
    for group in candidates if shards else ():
        encoded = [executor.submit(encode_shard, shards[0], group)] if keep_codes or not group.is_certain else []
        if not group.is_certain:
            if (first := executor.call(_summarize_levels, encoded[0])) is None:
                continue
            group = DiscreteCandidates(tuple(first.levels), is_certain=False, checks_head=False)
        if keep_codes:
            encoded += executor.map_tasks(encode_shard, ((shard, group) for shard in shards[1:]))
            summaries = [executor.submit(_summarize_levels, shard, is_urgent=True) for shard in encoded]
            observed = executor.gather(summaries, progress)
        else:
            encoded += [executor.defer(encode_shard, shard, group) for shard in shards[len(encoded) :]]
            calls = [(shard,) for shard in encoded]
            observed = [executor.map_reduce(_merge_observed_levels, _summarize_levels, calls, progress).result()]
        if extended := extend_catalog(catalog, group, observed):
            catalog = extended
            encoded_groups.append(encoded if keep_codes else [])
    return catalog, encoded_groups


def count_discrete_columns(shard: Shard, candidates: Sequence[DiscreteCandidates]) -> int:
    """Return how many of the `candidates` are discrete in `shard`. Those that are certain are not read."""
    parts = (encode_shard(shard, group) for group in candidates if not group.is_certain)
    certain_count = sum(len(group.columns) for group in candidates if group.is_certain)
    return certain_count + sum(len(part.codes) for part in parts if part)


def extend_catalog(
    catalog: LevelCatalog, candidates: DiscreteCandidates, shards: Sequence[ObservedLevels | None]
) -> LevelCatalog | None:
    """Add to `catalog` the `candidates` that are discrete in `shards`, or return None if none is."""
    if not (levels := merge_levels(candidates, [shard.levels if shard else None for shard in shards])):
        return None
    counts = {name: sum(shard.observed_counts[name] for shard in shards if shard) for name in levels}
    return LevelCatalog(catalog.names, {**catalog.levels, **levels}, {**catalog.observed_counts, **counts})


def to_global_codes(catalog: LevelCatalog, *parts: EncodedShard) -> UInt8Array:
    """Return one shard's column groups `parts` in the codes of `catalog`, shape (variables + 1, rows).

    Missing values get level 0. They remain after imputation only in a variable without any observed value.
    """
    codes = np.zeros((len(catalog.names) + 1, parts[0].row_count), np.uint8)
    index_of = {name: index for index, name in enumerate(catalog.names)}
    for part in parts:
        for name in part.codes.keys() & catalog.levels.keys():
            mapping = np.array(list(map(catalog.levels[name].index, part.levels[name])), np.uint8)
            map_codes(mapping, part.codes[name], codes[index_of[name]])
    return codes


def _merge_observed_levels(first: ObservedLevels | None, second: ObservedLevels | None) -> ObservedLevels | None:
    """Keep the columns that are discrete in both."""
    if first is None or second is None:
        return None
    names = [name for name in first.levels if name in second.levels]
    kept = ObservedLevels({name: first.levels[name] for name in names}, {n: first.observed_counts[n] for n in names})
    return kept + second


def _summarize_levels(shard: EncodedShard | None) -> ObservedLevels | None:
    return shard.summarize_levels() if shard else None
