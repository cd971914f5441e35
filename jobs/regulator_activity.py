"""The single-cell tutorial on 700 blood cells (Zheng et al. 2017), with CollecTRI (Müller-Dott et al. 2023)."""

from pathlib import Path

import click

import bnscale


@click.command(help=__doc__)
@click.argument("data_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", default="results/regulator_activity", type=click.Path(path_type=Path), show_default=True)
def main(data_directory: Path, out: Path) -> None:
    result = bnscale.learn(
        data_directory / "formats/pbmc68k_reduced.h5ad",
        preset="expression",
        data={"layer": "raw"},  # X is scaled
        regulators=data_directory / "references/human_tfs_lambert2018.txt",
        knowledge={"prior_network": data_directory / "references/collectri_human.tsv.gz"},
        out=out,
    )
    result.export(out / "regulons.gmt", overwrite=True)
    result.score_activity().to_parquet(out / "activity.parquet")
    markers = result.find_marker_regulators(group_by="bulk_labels")
    markers.to_parquet(out / "markers.parquet")
    result.plot_activity(markers).figure.savefig(out / "heatmap.png", dpi=150)
    click.echo(markers.groupby("group").head(4).groupby("group")["regulator"].agg(", ".join).to_string())
    click.echo(f"Heatmap: {out / 'heatmap.png'}")


if __name__ == "__main__":
    main()
