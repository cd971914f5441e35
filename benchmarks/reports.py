"""The time and size of the report and the exports for a large run, and the error rates of `compare`.

python -m benchmarks.reports [speed] [browser] [compare]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import bnscale
from benchmarks.common import DATA_DIRECTORY, print_table, time_call, use_one_core


def make_large_result(template: bnscale.Result, gene_count: int, pair_count: int) -> bnscale.Result:
    """Build a result with `pair_count` random edges from 1,600 regulators, using the tables of `template`."""
    rng, names = np.random.default_rng(0), np.array([f"GENE{gene}" for gene in range(gene_count)], object)
    sources, targets = np.divmod(rng.choice(1600 * (gene_count - 1600), pair_count, replace=False), gene_count - 1600)
    probabilities = rng.beta(0.3, 1.5, pair_count).clip(0.01, 1)
    forward = pd.DataFrame({"source": names[sources], "target": names[1600 + targets]}).assign(
        **dict.fromkeys(["probability", "adjacency", "compelled", "importance"], probabilities),
        reversible=0.0,
        mcse=0.1 * np.sqrt(probabilities * (1 - probabilities)),
        effect=rng.normal(0.1, 0.3, pair_count),
    )
    backward = forward.assign(source=forward["target"], target=forward["source"], effect=np.nan)
    backward[["probability", "compelled", "importance", "mcse"]] = 0.0
    nodes = template.nodes.iloc[np.zeros(gene_count, int)].reset_index(drop=True)
    tables = {
        "edges": pd.concat([forward, backward]).sort_values("importance", ascending=False, ignore_index=True),
        "cpdag": forward.loc[probabilities > 0.5, ["source", "target"]].assign(directed=True),
        "nodes": nodes.assign(name=names, expected_children=np.bincount(sources, probabilities, gene_count)),
    }
    return bnscale.Result(tables, {**template.run, "variables": gene_count})


def time_reports() -> None:
    small = bnscale.learn(DATA_DIRECTORY / "sachs" / "continuous.parquet")
    large = make_large_result(small, 20_000, 200_000)
    pages = {"11 variables, first": small, "11 variables, again": small, "20,000 genes": large}
    rows = []
    for name, result in pages.items():
        page, seconds = time_call(result.to_html)
        rows.append({"job": f"page, {name}", "cpu_s": seconds, "MB": len(page) / 1e6})
    with tempfile.TemporaryDirectory() as directory:
        for file_format in ("graphml", "csv", "xlsx", "dot", "h5ad", "pyscenic"):
            path = Path(directory, "adjacencies.tsv" if file_format == "pyscenic" else f"network.{file_format}")
            edge_count, seconds = time_call(large.export, path, file_format)
            rows.append(
                {"job": f"{file_format}, {edge_count:,} edges", "cpu_s": seconds, "MB": path.stat().st_size / 1e6}
            )
    print_table([*rows, {"job": "compare", "cpu_s": time_call(bnscale.compare, large, large)[1]}])


def time_browser() -> None:
    """Print the CPU seconds of Chromium's main thread for each action on the report of the large run."""
    from playwright.sync_api import sync_playwright

    large = make_large_result(bnscale.learn(DATA_DIRECTORY / "sachs" / "continuous.parquet"), 20_000, 200_000)
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as driver:
        (path := Path(directory, "report.html")).write_text(large.to_html(), encoding="utf-8")
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        session, rows, previous_seconds = page.context.new_cdp_session(page), [], 0.0
        session.send("Performance.enable")
        actions = {
            "open": lambda: page.goto(path.as_uri()),
            "threshold 0": lambda: page.fill("#threshold", "0"),
            "sort 150,000 rows": lambda: page.click("#edges-table th >> text=target"),
            "download them": lambda: page.click("#edges-table .download"),
            "choose a gene": lambda: page.fill("#search", "GENE1234"),
        }
        for name, action in actions.items():
            action()
            page.wait_for_timeout(500)
            metrics = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
            rows.append({"action": name, "cpu_s": metrics["ThreadTime"] - previous_seconds})
            previous_seconds = metrics["ThreadTime"]
    print_table(rows)


def evaluate_comparison() -> None:
    rng, rows = np.random.default_rng(1), []
    slopes = np.zeros((50, 50))
    edges = rng.permutation(np.column_stack(np.triu_indices(50, 1)))[:100]
    slopes[*edges.T] = rng.uniform(0.25, 1, 100) * rng.choice([-1, 1], 100)
    treated = slopes.copy()
    treated[*edges[:10].T] = 0.0
    removed_pairs = {frozenset(map(str, edge)) for edge in edges[:10]}

    def simulate_frame(weights: np.ndarray, row_count: int) -> pd.DataFrame:
        values = rng.standard_normal((row_count, 50)) @ np.linalg.inv(np.eye(50) - weights)
        return pd.DataFrame(values).rename(columns=str)

    def record_comparison(
        case: str, first: bnscale.Result, second: bnscale.Result, changed: set[frozenset[str]]
    ) -> None:
        table = bnscale.compare(first, second)
        found_count = len(changed.intersection(map(frozenset, zip(table["source"], table["target"], strict=True))))
        rows.append(
            {
                "runs": case,
                "edges": len(first.links()),
                "changed": len(changed),
                "found": found_count,
                "others": len(table) - found_count,
            }
        )

    for row_count in (200, 2000):
        first = bnscale.learn(data := simulate_frame(slopes, row_count))
        record_comparison(f"{row_count} rows, two seeds", first, bnscale.learn(data, seed=2), set())
        record_comparison(
            f"{row_count} rows, two samples", first, bnscale.learn(simulate_frame(slopes, row_count)), set()
        )
        record_comparison(
            f"{row_count} rows, 10 edges removed",
            first,
            bnscale.learn(simulate_frame(treated, row_count)),
            removed_pairs,
        )
    data = pd.read_parquet(DATA_DIRECTORY / "dream5" / "net1" / "data.parquet").sample(frac=1, random_state=1)
    options = {"preset": "expression", "regulators": str(DATA_DIRECTORY / "dream5" / "net1" / "tfs.txt")}
    first = bnscale.learn(data[::2], **options)
    record_comparison("DREAM5 net1, one half, two seeds", first, bnscale.learn(data[::2], seed=2, **options), set())
    record_comparison("DREAM5 net1, two halves", first, bnscale.learn(data[1::2], **options), set())
    shuffled_genes, second_half = data.columns[195::20], data[1::2].copy()
    second_half[shuffled_genes] = np.random.default_rng(0).permuted(second_half[shuffled_genes].to_numpy(), axis=0)
    links = first.links()
    removed_pairs = set(
        map(frozenset, links.loc[links["target"].isin(shuffled_genes), ["source", "target"]].to_numpy())
    )
    record_comparison(
        f"DREAM5 net1, two halves, {len(shuffled_genes)} genes shuffled",
        first,
        bnscale.learn(second_half, **options),
        removed_pairs,
    )
    print_table(rows)


if __name__ == "__main__":
    with use_one_core():
        for part in sys.argv[1:] or ["speed", "browser", "compare"]:
            {"speed": time_reports, "browser": time_browser, "compare": evaluate_comparison}[part]()
