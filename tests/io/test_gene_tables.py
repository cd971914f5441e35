"""Tables with genes in rows, as analysis tools export them, yield the same dataset as the plain matrix."""

import numpy as np
import pandas as pd
import pytest

from bnscale import InputError
from bnscale.io.lists import read_names

GENE_COUNT = 60
RNG = np.random.default_rng(3)
SYMBOLS = [f"ab{index}c" for index in range(GENE_COUNT)]  # they match no name pattern
IDS = [f"ENSG{37 * index:011d}" for index in range(GENE_COUNT)]
COUNTS = pd.DataFrame(RNG.poisson(30, (GENE_COUNT, 6)), columns=list("ABCDEF"))
STARTS = RNG.permutation(GENE_COUNT) * 1009 + 10**7
LOCI = [f"chr1:{start}-{start + 900}" for start in STARTS]
DESCRIPTIONS = [f"kinase of type {index}" for index in range(GENE_COUNT)]
FRACTIONS, SIGNED = RNG.random(GENE_COUNT), RNG.normal(size=GENE_COUNT)


@pytest.fixture
def write_gene_table(write_file):
    def write_gene_table(before, after=None, counts=COUNTS):
        table = pd.concat([pd.DataFrame(before), counts, pd.DataFrame(after)], axis=1)
        return write_file(table.to_csv(index=False))

    return write_gene_table


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"": range(1, GENE_COUNT + 1), "gene": SYMBOLS}, None),
        ({"": RNG.permutation(900)[:GENE_COUNT], "gene": SYMBOLS}, None),
        ({"symbol": SYMBOLS, "Location": LOCI, "GENENAME": DESCRIPTIONS}, None),
        ({"gene": SYMBOLS}, {"baseMean": FRACTIONS, "log2FoldChange": SIGNED, "stat": SIGNED, "pvalue": FRACTIONS}),
        ({"gene": SYMBOLS, "logCPM": SIGNED, "LR": FRACTIONS, "PValue": FRACTIONS}, {"FDR": FRACTIONS}),
        ({"Gene name": SYMBOLS, "Gene start (bp)": STARTS, "Gene % GC content": FRACTIONS}, None),
        ({"gene_name": SYMBOLS}, {"gene_chr": np.arange(GENE_COUNT) % 9, "gene_start": STARTS, "tf_family": "-"}),
        ({"symbol": SYMBOLS, "txStart": STARTS, "tax_id": 9606}, None),
    ],
)
def test_gene_metadata_columns_are_ignored(before, after, write_gene_table, read_dataset):
    for data in (path := write_gene_table(before, after), pd.read_csv(path)):
        variables, annotations = read_dataset(data)
        assert list(variables) == SYMBOLS
        assert list(annotations["sample"]) == list(COUNTS)
        np.testing.assert_array_equal(variables, COUNTS.T)


def test_limma_b_statistic_is_not_a_sample(write_gene_table, read_dataset):
    results = {
        "gene": SYMBOLS,
        "AveExpr": SIGNED,
        "t": SIGNED,
        "P.Value": FRACTIONS,
        "adj.P.Val": FRACTIONS,
        "B": SIGNED,
    }
    assert list(read_dataset(write_gene_table(results, counts=COUNTS[["A", "C"]]))[1]["sample"]) == ["A", "C"]


def test_log_lists_every_ignored_column(write_gene_table, read_dataset, captured_log):
    read_dataset(write_gene_table({"gene": SYMBOLS, "Start": STARTS, "Strand": "+"}, {"padj": FRACTIONS}))
    assert "gene metadata columns, which are not samples: 'Start', 'Strand', 'padj'" in captured_log.text
    assert "can select" not in captured_log.text


def test_chromosome_x_is_not_reported_as_a_typo(write_gene_table, read_dataset):
    path = write_gene_table({"": IDS, "chr": [*range(1, GENE_COUNT), "X"]})
    assert read_dataset(path)[0].shape == COUNTS.T.shape


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (FRACTIONS, "contains non-integers"),
        (np.rint(20 * SIGNED), "contains negative numbers"),
        (STARTS, "contains far larger numbers"),
        (np.full(GENE_COUNT, 9606), "is constant"),
        (np.arange(1, GENE_COUNT + 1), "contains row numbers"),
    ],
)
def test_outlier_column_requires_an_explicit_setting(values, reason, write_gene_table, read_dataset):
    path = write_gene_table({"gene": SYMBOLS, "extra": values})
    with pytest.raises(InputError, match=rf"'extra' {reason}\. List .* in data\.annotations"):
        read_dataset(path)
    assert len(read_dataset(path, annotations=["extra"])[0]) == 6
    assert len(read_dataset(path, orientation="genes_in_rows")[0]) == 7


def test_samples_may_differ_in_depth_and_rounding(write_gene_table, read_dataset):
    counts = COUNTS.add_prefix("wt_").assign(shallow=FRACTIONS > 0.5, ko_1=FRACTIONS, ko_2=50 * COUNTS["A"]) * 1
    assert len(read_dataset(write_gene_table({"gene": SYMBOLS}, counts=counts))[0]) == 9


@pytest.mark.parametrize(
    "other", [{"start": STARTS}, {"locus": LOCI}, {"product": DESCRIPTIONS}, {"baseMean": FRACTIONS}]
)
def test_duplicate_symbols_do_not_promote_metadata_to_names(other, write_gene_table, read_dataset):
    path = write_gene_table({"gene": [*SYMBOLS[:-1], SYMBOLS[0]]} | other)
    with pytest.raises(InputError, match="duplicate names"):
        read_dataset(path)
    assert list(read_dataset(path, repeats="number")[0]) == [*SYMBOLS[:-1], f"{SYMBOLS[0]}-1"]


def test_symbols_are_preferred_with_numeric_ids_as_fallback(write_gene_table, read_dataset):
    path = write_gene_table({"Entrez_Gene_Id": STARTS, "Hugo_Symbol": ["NA", "-", *SYMBOLS[2:-1], SYMBOLS[2]]})
    assert list(read_dataset(path)[0]) == [*map(str, STARTS[:2]), *SYMBOLS[2:-1], f"{SYMBOLS[2]} ({STARTS[-1]})"]


def test_symbols_in_a_description_column_are_logged_and_selectable(write_gene_table, read_dataset, captured_log):
    assert list(read_dataset(path := write_gene_table({"Name": IDS, "Description": SYMBOLS}))[0]) == IDS
    assert "can select 'Description'" in captured_log.text
    assert list(read_dataset(path, names="Description")[0]) == SYMBOLS


def test_row_numbers_do_not_resolve_an_ambiguous_orientation(write_gene_table, read_dataset):
    path = write_gene_table({"": range(GENE_COUNT), "label": IDS})
    with pytest.raises(InputError, match=r"Cannot tell whether the rows \('ENSG"):
        read_dataset(path)
    assert list(read_dataset(path, names="label")[0]) == IDS


@pytest.mark.parametrize(
    "before",
    [
        {"": range(GENE_COUNT), "city": SYMBOLS},
        {"id": range(GENE_COUNT), "family": [f"FAM{index}" for index in range(GENE_COUNT)]},
        {"": range(GENE_COUNT), "knockout": IDS, "sex": ["f", "m"] * (GENE_COUNT // 2)},
    ],
)
def test_numbered_samples_with_names_stay_in_rows(before, write_gene_table, read_dataset):
    np.testing.assert_array_equal(read_dataset(write_gene_table(before))[0][list(COUNTS)], COUNTS)


@pytest.mark.parametrize(
    ("names", "other"),
    [(LOCI, {"gene": SYMBOLS}), (DESCRIPTIONS, {"KEGG": ["", *IDS[1:]]}), (STARTS, {"band": SYMBOLS})],
)
def test_peaks_metabolites_and_numeric_ids_are_named_by_the_first_column(names, other, write_gene_table, read_dataset):
    variables, _ = read_dataset(write_gene_table({"feature": names} | other), orientation="genes_in_rows")
    assert list(variables) == list(map(str, names))


def test_column_named_total_is_ambiguous(write_gene_table, read_dataset):
    path = write_gene_table({"gene": SYMBOLS}, {"Total": COUNTS.sum(axis=1)})
    with pytest.raises(InputError, match="'Total' is a common metadata heading"):
        read_dataset(path)
    assert len(read_dataset(path, orientation="genes_in_rows")[0]) == 7


def test_sample_with_size_factor_1_is_not_an_outlier(write_gene_table, read_dataset):
    assert (
        len(read_dataset(write_gene_table({"gene": SYMBOLS}, counts=COUNTS / [1, 1.13, 0.87, 1.21, 0.93, 1.07]))[0])
        == 6
    )


def test_genes_as_samples_keep_their_measurements(write_gene_table, read_dataset):
    path = write_gene_table({"gene": SYMBOLS, "length": STARTS, "mean": FRACTIONS}, counts=None)
    variables, _ = read_dataset(path, orientation="samples_in_rows")
    np.testing.assert_allclose(variables, np.column_stack([STARTS, FRACTIONS]))


def test_single_sample_quantification_is_rejected(write_gene_table, read_dataset):
    path = write_gene_table(
        {"Name": IDS, "Length": STARTS}, counts=pd.DataFrame({"TPM": FRACTIONS, "NumReads": COUNTS["A"]})
    )
    with pytest.raises(InputError, match="quantify a single sample"):
        read_dataset(path)


@pytest.mark.parametrize(
    ("text", "known_names", "names"),
    [
        ('"","x"\n"1","MYC"\n"5","FOS"\n', [], ["MYC", "FOS"]),
        ("Species\tSymbol\tFamily\nMus\tMYC\tbHLH\nMus\tFOS\tbZIP\n", [], ["Symbol", "MYC", "FOS"]),
        ('"","x"\n"MYC",1\n"FOS",2\n', [], ["", "MYC", "FOS"]),
        ('"","x"\n"4609","MYC"\n"2353","FOS"\n', ["4609"], ["", "4609", "2353"]),
    ],
)
def test_lists_may_begin_with_row_numbers_or_the_species(text, known_names, names, write_file):
    assert read_names(str(write_file(text)), known_names) == names
