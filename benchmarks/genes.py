"""Gene networks under `preset: expression`, compared with GRNBoost2 and rustscenic: AUPR, AUROC and CPU seconds."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click
import pandas as pd

import bnscale
from benchmarks.common import DATA_DIRECTORY, print_table, time_call, use_one_core
from bnscale.config.loader import parse_assignments
from bnscale.results.evaluation import Truth, compute_ranking_metrics, read_truth


@dataclass(frozen=True)
class GeneCase:
    directory: str
    truths: tuple[str, ...] = ("truth.tsv",)
    has_regulators: bool = True
    is_large: bool = False


CASES = {
    "net1": GeneCase("dream5/net1", ("truth.tsv.gz",), is_large=True),
    "net3": GeneCase("dream5/net3", ("truth.tsv.gz",), is_large=True),
    "multifactorial1": GeneCase("dream4/multifactorial1", has_regulators=False),
    "multifactorial2": GeneCase("dream4/multifactorial2", has_regulators=False),
    "sergio": GeneCase("sergio_ds4", has_regulators=False),
    "sergio_with_list": GeneCase("sergio_ds4"),
    "mdc": GeneCase("beeline_mdc", ("truth_string.tsv", "truth_nonspecific_chip.tsv", "truth_specific_chip.tsv")),
    "mesc": GeneCase("beeline_mesc", ("truth_string.tsv",)),
    "han": GeneCase("mccalla_hesc_han", ("truth_chip_and_knockdown.tsv.gz",), is_large=True),
    # Held out: these two were not used to tune the preset's defaults.
    "gsd": GeneCase("beeline_gsd", has_regulators=False),
    "yeast": GeneCase("spellman", ("reference_yeast_gold_standard.tsv", "reference_yeastract_2019.tsv")),
}


def compute_curve_areas(
    ranking: pd.DataFrame, truth: Truth, regulators: list[str], gene_count: int
) -> tuple[float, float | None]:
    """Return AUPR and AUROC by the DREAM5 protocol: rank the top 100,000 edges, and treat all other pairs as tied."""
    top_edges = ranking[ranking["source"].isin(regulators)].nlargest(100_000, "importance")
    scores = dict(zip(zip(top_edges["source"], top_edges["target"], strict=True), top_edges["importance"], strict=True))
    return compute_ranking_metrics(scores, truth, len(regulators) * (gene_count - 1))


def run_peer(
    script_name: str, python: str, data: Path, regulators: list[str], target_stride: int
) -> tuple[pd.DataFrame, float]:
    with tempfile.TemporaryDirectory() as directory:
        regulator_path, output_path = Path(directory, "regulators.txt"), Path(directory, "links.parquet")
        regulator_path.write_text("\n".join(regulators))
        script = Path(__file__).with_name(script_name)
        seconds = float(
            subprocess.check_output([python, script, data, regulator_path, output_path, str(target_stride)])
        )
        return pd.read_parquet(output_path).rename(columns={"TF": "source"}), seconds


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--arboreto", metavar="PYTHON", help="The interpreter of an environment that has arboreto.")
@click.option("--rustscenic", metavar="PYTHON", help="The interpreter of an environment that has rustscenic.")
@click.option("--every", default=1, help="On the large data sets, time the peers on every n-th target only, and scale.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting, to ablate it.")
def main(
    names: tuple[str, ...], arboreto: str | None, rustscenic: str | None, every: int, assignments: tuple[str, ...]
) -> None:
    peers = {"GRNBoost2": ("grnboost2.py", arboreto), "rustscenic": ("rustscenic_grn.py", rustscenic)}
    settings = {"preset": "expression"} | parse_assignments(assignments)
    rows = []
    with use_one_core():
        bnscale.learn(
            DATA_DIRECTORY / "sergio_ds4/data.parquet", regulators=DATA_DIRECTORY / "sergio_ds4/tfs.txt", **settings
        )
        for name in names or CASES:
            case = CASES[name]
            data = DATA_DIRECTORY / case.directory / "data.parquet"
            genes = list(pd.read_parquet(data))
            regulators = data.with_name("tfs.txt").read_text().split() if case.has_regulators else genes
            result, seconds = time_call(bnscale.learn, data, regulators=regulators, **settings)
            target_stride = every if case.is_large else 1
            peer_runs = {
                peer: run_peer(script_name, python, data, regulators, target_stride)
                for peer, (script_name, python) in peers.items()
                if python
            }
            for path in case.truths:
                truth = read_truth(str(data.with_name(path)), genes)
                row = {"data": name, "truth": path.split(".")[0], "bags": result.run["diagnostics"].get("steps")}
                row["AUPR"], row["AUROC"] = compute_curve_areas(result.edges, truth, regulators, len(genes))
                row["seconds"] = seconds
                for peer, (ranking, peer_seconds) in peer_runs.items():
                    row[f"{peer} seconds"] = peer_seconds
                    if target_stride == 1:
                        areas = compute_curve_areas(ranking, truth, regulators, len(genes))
                        row[f"{peer} AUPR"], row[f"{peer} AUROC"] = areas
                rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    main()
