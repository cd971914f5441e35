"""Patterns that recognize gene names, sample names, and the headings of identifier and metadata columns."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc


def _compile_union(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_SEP = r"[ _.-]?"  # an optional word separator
GENE_HEADING = _compile_union(
    rf"((ensembl|entrez|ncbi|hgnc|mgi|hugo|external){_SEP})?(genes?|symbol|probe({_SEP}set)?|transcript|feature|orf)"
    rf"({_SEP}(stable{_SEP})?(ids?|names?|symbols?))?",
    rf"(ensembl|entrez|tracking|target){_SEP}id|ensembl|entrez|id_ref|locus_tag|yorf",
)
SAMPLE_HEADING = _compile_union(
    rf"(sample|cell|barcode|patient|subject|participant|individual|array|run|obs|row|record)s?({_SEP}(id|names?))?"
)
UNNAMED_HEADING = _compile_union(r"", r"unnamed: \d+", r"\.\.\.1", r"__index_level_\d+__", r"_?index", r"rownames?")
ID_HEADING = _compile_union(r"(.*[ _.-])?(uu)?id", r"(?-i:.*[a-z]I[Dd])")
CHROMOSOME_HEADING = _compile_union(rf"(gene{_SEP})?chr(om(osome)?)?(/scaffold)?({_SEP}name)?|seqnames?")
P_VALUE_HEADING = _compile_union(rf"(adj{_SEP})?[pq]{_SEP}val(ue)?({_SEP}adj)?|p{_SEP}adj(ust(ed)?)?|fdr")
# Headings of columns that describe genes in a table with genes in rows. They are not samples, even if numeric.
GENE_METADATA = _compile_union(
    rf"((gene|transcript|tx|cds|exon|chrom|eff|effective){_SEP})?"
    rf"(length|start|end|stop|width|strand|description|(bio)?type)({_SEP}(position|\(bp\)))?",
    rf"exon{_SEP}count|tax(on)?{_SEP}id|gweight|gorder",
    rf"(percentage_)?(gene{_SEP})?(% )?gc({_SEP}content)?",
    rf"basemean|(avg_)?log2?{_SEP}fc|(log2?{_SEP})?fold{_SEP}change|lfcse|logcpm|aveexpr",
    CHROMOSOME_HEADING.pattern,
    P_VALUE_HEADING.pattern,
)
_ANY_PREFIX, _ANY_SUFFIX = r"(.*[\W_])?", r"([\W_].*)?"  # such as the name of a contrast
ANY_P_VALUE_HEADING = _compile_union(rf"{_ANY_PREFIX}({P_VALUE_HEADING.pattern}|[pq]vals){_ANY_SUFFIX}")
# Headings of the other results of a differential expression test, in a table that has p-values.
TEST_RESULT_HEADING = _compile_union(
    rf"{_ANY_PREFIX}(log2?{_SEP}fc|(log2?{_SEP})?fold{_SEP}changes?|lfc(se)?|basemean[ab]?|stat(istic)?){_ANY_SUFFIX}",
    r"scores?|pct[._]\w+|(se_)?b(eta)?_\w+|se_b|(mean|var)_obs|tech_var|\w*sigma_sq\w*",
    ANY_P_VALUE_HEADING.pattern,
)
# Headings of the measures that Salmon, kallisto, RSEM, StringTie, Cufflinks and STAR report for one sample.
QUANTIFICATION_HEADING = _compile_union(
    r"(pme_)?(tpm|[fr]pkm|cpm)(_(conf|ci|uq|unstranded|coefficient)\w*)?|num_?reads|coverage|cov|isopct\w*",
    r"((est|eff|tot|uniq|expected|raw|read|normalized|posterior\w*)_)?counts?|scaled_estimate",
    r"unstranded|stranded_(first|second)",
)
# Headings of numeric columns that describe samples, which analysis tools store next to the genes.
SAMPLE_METADATA = _compile_union(
    r"batch|replicate|plate|lane|donor|cluster|condition|group|label|class|series|age|sex|dose",
    rf"(pseudo)?time({_SEP}point)?|leiden|louvain|seurat_clusters|(s|g2m)[._]score|size{_SEP}factor",
    r"n_?(counts?|genes?|umis?|features?)(_\w+)?|total_counts\w*|(percent|pct)[._]\w+",
)
# Rows in which HTSeq and STAR count the reads that belong to no gene.
UNASSIGNED_READS = _compile_union(
    r"__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)",
    r"N_(unmapped|multimapping|noFeature|ambiguous)",
)

ENSEMBL_ID = r"ENS[A-Z]*[GT]\d{6,}(\.\d+)?"
PROBE_ID = r".+_at|ILMN_\d+|A_\d\d_P\d+|cg\d{8}"
_GENE_NAME = "|".join([
    ENSEMBL_ID,
    PROBE_ID,
    r"Y[A-P][LR]\d{3}[WC](-[A-Z])?|FBgn\d+|WBGene\d+|AT[1-5CM]G\d{5}|[NX][MR]_\d{6,}.*|.+_RS\d{5}|b\d{4}",
    r"G\d+|(?i:gene[ _.-]?\w+|tf[ _.-]?\d+)",
    # Large symbol families, which cover a few percent of any list of human, mouse or fly genes.
    r"(?i:(M?RP[LS]|ZNF|ZFP|SLC|TMEM|CCDC|FAM|LINC|LOC|OLFR|SOX|GATA|STAT|KLF|IRF)\d+[a-z]?\d*)",
    r"(?i:MT-\w+|C\w\w?orf\d+|\d+\w+Rik|Gm\d{3,}|CG\d{3,5}|HOX[A-D]\d+|FOX[A-S]\d|ACTB|GAPDH|TP53|MYC|EGFR)",
])  # fmt: skip
_SAMPLE_NAME = (
    r"(GSM|[SED]R[RSX]|SAMN)\d{4,}.*|(TCGA|GTEX)[-.].+|.*[ACGT]{12,}.*|(?i:.+\.(bam|cel|fastq)(\.gz)?)|S_?\d+"
    r"|(?i:(sample|cell|patient|subject|donor|mouse|array|ctrl|control|treated|wt|ko)[ _.-]?\d.*)"
    r"|(?i:.*rep(licate)?[ _.-]?\d+)"
)
# Plausible as variable names in a header, but not as the values of a column.
_ROW_NAME = r"(?i:(s|c|p|r|id|obs|row|case|person|user|pt|subj|smp|samp)[ _.-]?\d+)"


def is_identifier_heading(heading: str) -> bool:
    return any(pattern.fullmatch(heading) for pattern in (UNNAMED_HEADING, ID_HEADING, SAMPLE_HEADING, GENE_HEADING))


def is_gene_metadata(heading: str) -> bool:
    return bool(GENE_METADATA.fullmatch(heading) or GENE_HEADING.fullmatch(heading))


def has_only_integers(names: Sequence[str]) -> bool:
    return all(name.isdecimal() for name in names if name)


def is_row_index(names: Sequence[str]) -> bool:
    """Return whether `names` appear to be consecutive integers."""
    return bool(names) and all(map(str.isdecimal, names)) and int(names[-1]) - int(names[0]) == len(names) - 1


def has_gene_names(names: Sequence[str]) -> bool:
    """Return whether `names` appear to be gene symbols or gene IDs."""
    return compute_match_fraction(names, _GENE_NAME) >= 0.02 and not has_sample_names(names)


def has_sample_names(names: Sequence[str]) -> bool:
    return compute_match_fraction(names, _SAMPLE_NAME) >= 0.5


def has_row_names(names: Sequence[str]) -> bool:
    """Return whether at least half of `names` are sample names or generic row labels such as obs12."""
    return compute_match_fraction(names, f"{_SAMPLE_NAME}|{_ROW_NAME}") >= 0.5


def compute_match_fraction(names: Sequence[str], pattern: str) -> float:
    """Return the fraction of `names` that match `pattern` in full."""
    return pc.mean(match_cells(pa.array(names, pa.string()), pattern)).as_py() or 0.0


def match_cells(cells: pa.Array, pattern: str) -> pa.Array:
    """Return a mask of the `cells` that match `pattern` in full."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def to_strings(column: pa.Array | pa.ChunkedArray) -> list[str]:
    """Convert a text or integer column, with "" for missing values."""
    return column.cast(pa.string()).fill_null("").to_pylist()
