"""Readers for text tables: delimited text (CSV, TSV, featureCounts), GCT and GEO series matrices."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from bnscale._utils.progress import log
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.dataset import Dataset, check_column_count, find_duplicates
from bnscale.io.files import DataFile
from bnscale.io.read_context import RawTable, ReadContext
from bnscale.io.readers.text_columns import parse_text_files
from bnscale.io.readers.text_layout import DELIMITERS, TextLayout, detect_layout, read_head, split_line
from bnscale.io.tables.gene_names import choose_gene_names, make_names_unique
from bnscale.io.tables.name_patterns import GENE_HEADING, compute_match_fraction, is_gene_metadata, to_strings
from bnscale.io.tables.orientation import transpose_dataset
from bnscale.io.text_values import DIGIT_CODE, MISSING_TOKENS, UNICODE_MINUS

SampleFields = Sequence[tuple[str, Sequence[str]]]  # each field's name, which may repeat, and its cell for each sample


def read_text(files: Sequence[DataFile], context: ReadContext) -> RawTable:
    """Read `files` as one table. They must all have the same headings."""
    first, head = files[0], read_head(files[0])
    if len(files) == 1 and head and re.match(r"#1\.[23]\b", head[0]):
        return _read_gct(first, head, context)
    if len(files) == 1 and any(line.startswith(("!series_matrix_table_begin", "!Series_")) for line in head):
        return _read_series_matrix(first, head, context)
    layouts = {first: _detect_single_column_layout(first, head, context) or detect_layout(first, head)}
    headings = layouts[first].headings
    for file in files[1:]:
        layouts[file] = detect_layout(file, read_head(file))
        if layouts[file].headings != headings:
            unshared = sorted(set(headings) ^ set(layouts[file].headings))
            detail = f"{format_name_list(unshared)} are in only one of them" if unshared else "their order differs"
            raise InputError(
                f"{first} and {file} have different columns: {detail}. "
                f"Set {context.path_setting} to the files of a single table."
            )
    # Next to a gene column, positions and lengths are read as text, because featureCounts writes them as lists.
    has_genes = GENE_HEADING.fullmatch(headings[0]) and context.settings.orientation != "samples_in_rows"
    text_indices = [index for index, heading in enumerate(headings) if has_genes and is_gene_metadata(heading)]
    dataset = parse_text_files(layouts, text_indices, context)
    return RawTable(dataset, "unknown", find_duplicates(list(filter(None, headings))))


def _detect_single_column_layout(file: DataFile, head: Sequence[str], context: ReadContext) -> TextLayout | None:
    """Recognize a data.samples table with one column, in which values such as "B cell" or "G1,G2" are not split."""
    if context.sample_count and head and not re.search(f'[{DELIMITERS.strip(" ")}]|" ', head[0]):
        with file.open_text() as stream:
            lines = stream.read().splitlines()
        is_single_column = len(lines) == context.sample_count + 1 or not re.search("[\t;,|]", "".join(lines))
        if is_single_column and head[0].strip() and not any("\t" in line for line in lines):
            return TextLayout("\t", split_line(head[0], "\t"), 1, has_quoted_text=head[0].startswith('"'))
    return None


def _read_gct(file: DataFile, head: Sequence[str], context: ReadContext) -> RawTable:
    """Version 1.3 declares its numbers of gene and sample metadata fields; version 1.2 has one gene description."""
    lines = _list_nonblank_lines(head)
    sizes = [int(size) for size in re.findall(r"\d+", lines[1][1])] if len(lines) > 2 else []
    if len(sizes) not in (2, 4):
        raise InputError(f"The second line of the GCT file {file} must give its numbers of rows and columns.")
    gene_count, sample_count, gene_field_count, sample_field_count = sizes if len(sizes) == 4 else (*sizes, 1, 0)
    check_column_count(gene_count)
    lines = _list_nonblank_lines(read_head(file, 3 + sample_field_count))
    label_count = 1 + gene_field_count
    delimiter = max(DELIMITERS.strip(" "), key=lines[2][1].count)
    header, *metadata_rows = (split_line(line, delimiter) for _, line in lines[2 : 3 + sample_field_count])
    layout = TextLayout(delimiter, header, lines[2 + len(metadata_rows)][0] + 1)
    dataset = parse_text_files({file: layout}, range(label_count), context)
    shape = (dataset.row_count, len(dataset.schema) - label_count)
    if shape != (gene_count, sample_count):
        raise InputError(
            f"{file} declares {gene_count:,} genes and {sample_count:,} samples, but has {shape[0]:,} and "
            f"{shape[1]:,}. If it is truncated, copy it again; otherwise correct its second line."
        )
    metadata = [(row[0], row[label_count:]) for row in metadata_rows]
    return _transpose_gene_table(dataset, label_count, metadata, "GCT", context)


def _list_nonblank_lines(head: Sequence[str]) -> list[tuple[int, str]]:
    return [(index, line) for index, line in enumerate(head) if line.strip()]


def _read_series_matrix(file: DataFile, head: Sequence[str], context: ReadContext) -> RawTable:
    if not any(line.lstrip('"').startswith("ID_REF") for line in head):
        raise file.make_read_error("the series matrix ends before its table")
    layout = replace(detect_layout(file, head), end_marker="!series_matrix_table_end")
    dataset = parse_text_files({file: layout}, [0], context)
    if not dataset.row_count:
        raise InputError(
            f"The series matrix {file} has no rows: it describes {len(layout.headings) - 1} samples but contains no "
            "expression values. For sequencing studies, use one of the series' supplementary files on GEO."
        )
    metadata = _parse_series_fields(head, layout.delimiter, len(dataset.schema) - 1)
    return _transpose_gene_table(dataset, 1, metadata, "series matrix", context)


def _parse_series_fields(head: Sequence[str], delimiter: str, sample_count: int) -> SampleFields:
    """A characteristic that an earlier channel also has is named after its channel, as in tissue_ch2."""
    fields: dict[tuple[str, int], list[str]] = {}  # by name and occurrence
    occurrences = Counter[tuple[str, int]]()  # by name and sample
    first_channels: dict[str, str] = {}
    for line in head:
        key, *cells = split_line(line, delimiter) or [""]
        if key.startswith("!Sample_characteristics"):
            # Each sample may list its "name: value" pairs in a different order.
            pairs = [tuple(map(str.strip, cell.split(":", 1))) for cell in cells]
        elif key.startswith(("!Sample_title", "!Sample_source_name", "!Sample_organism")):
            pairs = [(key.removeprefix("!Sample_"), cell) for cell in cells]
        else:
            continue
        channel = "".join(re.findall(r"(?<=characteristics)_ch[2-9]$", key))
        for index, (name, *value) in enumerate(pairs[:sample_count]):
            if value:
                name += channel if first_channels.setdefault(name, channel) != channel else ""
                occurrences[name, index] += 1
                fields.setdefault((name, occurrences[name, index]), [""] * sample_count)[index] = value[0]
    return [(name, cells) for (name, _), cells in fields.items()]


def _transpose_gene_table(
    dataset: Dataset, label_count: int, metadata: SampleFields, format_name: str, context: ReadContext
) -> RawTable:
    """Transpose a table whose first `label_count` columns describe the genes. `metadata` describes the samples."""
    labels, samples = dataset.schema.names[:label_count], dataset.schema.names[label_count:]
    if non_numeric := [field.name for field in list(dataset.schema)[label_count:] if field.type == pa.string()]:
        raise InputError(
            f"The samples {format_name_list(non_numeric)} have non-numeric values. Correct or remove them."
        )
    if not dataset.row_count:
        return RawTable(dataset, "always")
    log.info("genes are in rows (%s format): %s genes, %s samples", format_name, f"{dataset.row_count:,}", len(samples))
    table = context.fetch_columns(dataset, labels)
    genes = choose_gene_names({name: to_strings(table[name]) for name in labels}, context, labels[0])
    names = make_names_unique(["sample", *(name for name, _ in metadata)])[1:]
    columns = {name: _parse_sample_field(cells, len(samples)) for name, (_, cells) in zip(names, metadata, strict=True)}
    return RawTable(transpose_dataset(dataset, genes, samples, columns, context), "always")


def _parse_sample_field(cells: Sequence[str], sample_count: int) -> pa.Array:
    """Parse `cells` as numbers if possible, and as text otherwise. GCT writes -666 for a missing value."""
    cells = [*cells, *[""] * sample_count][:sample_count]
    if not compute_match_fraction(cells, DIGIT_CODE):
        numbers = pa.array([None if cell in (*MISSING_TOKENS, "-666") else cell for cell in cells], pa.string())
        numbers = pc.replace_substring(numbers, UNICODE_MINUS, "-")
        for data_type in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                return numbers.cast(data_type)
    return pa.array([None if cell in ("", "-666") else cell for cell in cells], pa.string())
