"""Choosing which field of a file names the genes, and making those names unique."""

from collections.abc import Mapping, Sequence

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.dataset import find_duplicates
from bnscale.io.read_context import ReadContext
from bnscale.io.tables import name_patterns as patterns
from bnscale.io.tables.name_patterns import GENE_HEADING, compute_match_fraction

LabelColumns = Mapping[str, Sequence[str]]  # field name -> one label per row or gene

_MISSING_SYMBOLS = ("", "NA", "N/A", "-", "--", "---", ".")
_NON_NAME = r".*\s.*|\w+:[\d,]+(-|\.\.)[\d,]+.*|-?\d*\.\d+([eE].*)?"  # a phrase, a locus or a measurement


def choose_gene_names(fields: LabelColumns, context: ReadContext, default_field: str | None = None) -> list[str]:
    """Return unique names from one of `fields`. `default_field` is the one that the format's native tools display."""
    candidates = find_name_fields(fields)
    id_fields = [field for field in candidates if all(fields[field]) and not find_duplicates(fields[field])]
    # Symbols are more readable than numeric IDs, even if a few are duplicates.
    symbol_fields = [field for field in candidates if not patterns.has_only_integers(fields[field])]
    if candidates[0] not in symbol_fields and not patterns.UNNAMED_HEADING.fullmatch(candidates[0]):
        symbol_fields = list(filter(GENE_HEADING.fullmatch, symbol_fields))
    default_field = default_field or min(symbol_fields or candidates, key=lambda field: field not in id_fields)
    selected, reason = _select_field(fields, context, default_field)
    if others := [field for field in candidates if field != selected]:
        log.info("gene names are from %r%s; data.names can select %s", selected, reason, format_name_list(others, 3))
    names = list(fields[selected])
    if compute_match_fraction(names, r"\d{4}-\d\d-\d\d.*|\d\d?-(Mar|Sep|Oct|Dec)"):
        log.warning("some gene names resemble dates (spreadsheets convert MARCH1 to 1-Mar); they are used unchanged")
    if all(names) and not find_duplicates(names):
        return names
    if id_fields:
        return _deduplicate_with_ids(names, fields[id_fields[0]], id_fields[0])
    if not all(names):
        raise InputError(f"Gene number {names.index('') + 1:,} has no name. Name it or remove it.")
    check_duplicate_names(find_duplicates(names), context)
    return make_names_unique(names)


def find_name_fields(fields: LabelColumns) -> list[str]:
    """Return the `fields` that are not row numbers, positions or descriptions; if there are none, the closest ones."""
    labels = [name for name in fields if GENE_HEADING.fullmatch(name) or not patterns.is_row_index(fields[name])]

    def is_name_field(field: str) -> bool:
        is_metadata = patterns.GENE_METADATA.fullmatch(field)
        if is_metadata and "description" not in field.casefold():  # GTEx stores symbols under Description
            return False
        # Peaks and metabolites are named by loci or phrases, but those are then in the first column.
        return (field == labels[0] and not is_metadata) or compute_match_fraction(fields[field], _NON_NAME) <= 0.5

    return list(filter(is_name_field, labels)) or labels or list(fields)


def check_duplicate_names(duplicates: Sequence[str], context: ReadContext) -> None:
    """Raise `InputError` or log a warning for `duplicates`, according to data.repeats."""
    if duplicates and context.settings.repeats == "refuse":
        raise InputError(
            f"The data has duplicate names: more than one variable is called {format_name_list(duplicates)}. Rename "
            "or remove the duplicates, or set data.repeats to number to keep them all."
        )
    if duplicates:
        log.warning("added numeric suffixes to the duplicates of %s", format_name_list(duplicates))


def make_names_unique(names: Sequence[str]) -> list[str]:
    """Keep the first occurrence of each name, and append -1, -2 and so on to later ones, as AnnData does."""
    used, unique_names = set(names), []
    last_suffix: dict[str, int] = {}
    for name in names:
        unique_name = name
        while name in last_suffix and unique_name in used:
            last_suffix[name] += 1
            unique_name = f"{name}-{last_suffix[name]}"
        last_suffix.setdefault(name, 0)
        used.add(unique_name)
        unique_names.append(unique_name)
    return unique_names


def _select_field(fields: LabelColumns, context: ReadContext, default_field: str) -> tuple[str, str]:
    """Return the field that names the genes, and the reason as a suffix for the log message."""
    if (requested := context.settings.names) is not None:
        if requested not in fields:
            raise InputError(f"data.names is {requested!r}; the available fields are {format_name_list(fields, 10)}.")
        return requested, ""
    match_counts = {field: len(context.expected_names.intersection(names)) for field, names in fields.items()}
    best = max(match_counts, key=match_counts.__getitem__)
    is_better = match_counts[best] > match_counts[default_field]
    return (best, ", which best matches the names in the settings") if is_better else (default_field, "")


def _deduplicate_with_ids(names: Sequence[str], ids: Sequence[str], id_field: str) -> list[str]:
    """Replace a missing name by its ID, and a repeated one by "name (ID)"."""
    names = ["" if name in _MISSING_SYMBOLS else name for name in names]
    seen, qualified = set(), []
    for name, gene_id in zip(names, ids, strict=True):
        qualified.append(gene_id if not name else f"{name} ({gene_id})" if name in seen else name)
        seen.add(name)
    if duplicates := [name for name in find_duplicates(names) if name]:
        log.warning("appended %r to all but the first gene named %s", id_field, format_name_list(duplicates, 3))
    return make_names_unique(qualified)
