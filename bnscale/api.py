"""The Python API. The pipeline is imported on use, so that `load` does not wait for Numba and Dask."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from bnscale._utils.gc import raise_gc_threshold
from bnscale.results.result import Result
from bnscale.results.store import read_result

if TYPE_CHECKING:
    import pandas as pd

    from bnscale.models.effects.report import Effect

Settings = Mapping[str, Any]


@raise_gc_threshold()
def learn(
    table: Any,
    /,
    *,
    out: str | Path | None = None,
    regulators: Any = None,
    overwrite: bool = False,
    preset: Literal["expression"] | None = None,
    data: Settings | None = None,
    annotations: Settings | None = None,
    prepare: Settings | None = None,
    model: Settings | None = None,
    knowledge: Settings | None = None,
    method: Settings | None = None,
    summary: Settings | None = None,
    cluster: Settings | None = None,
    seed: int = 1,
    **settings: Any,
) -> Result:
    """Learn a network from `table`: a path or URL, a DataFrame (pandas, Polars, Dask), an Arrow table or an AnnData.

    `data` to `cluster` are the sections of a config, as dicts. Their keys are listed here with the defaults that
    apply without a preset, and described in docs/config.md.

    Args:
        out: The output directory. Without it, nothing is written.
        regulators: The only variables that may be parents, as a list or a file. Short for `knowledge.regulators`.
        overwrite: Whether to replace a different run in `out`.
        preset: "expression" selects the defaults for gene-expression data.
        data: How to read `table`. `path=None`, `variables=None`, `types="auto"`, `samples=None`, `annotations=[]`,
            `orientation="auto"`, `names=None`, `repeats="refuse"`, `layer=None`, `sheet=None`, `missing=[]`,
            `decimal="auto"`, `numeric_only=False`.
        annotations: The columns that describe the samples. `covariates=[]`, `nodes=[]`, `groups=[]`,
            `interventions=[]`, `intervention_kind="hard"`, `series=[]`, `time=None`, `lags=1`.
        prepare: Preprocessing. `shuffle=False`, `min_detected=0`, `max_missing=1`, `counts="off"`, `transform="none"`,
            `damping="off"`, `discretize="off"`, `cuts=None`, `baseline="mean"`, `levels=3`, `standardize=True`.
        model: The score and the structure prior. `score="auto"`, `screen="off"`, `adaptive=True`, `nonlinear="auto"`,
            `hidden_factors="auto"`, `ess=1`, `penalty=1`, `alpha_mu=1`, `alpha_w=None`, `prior_mean="sample"`,
            `prior="fair"`, `edge_probability=None`, `max_parents=None`, `auto_max_parents=48`.
        knowledge: Constraints and priors on edges. `regulators=None`, `roots=[]`, `leaves=[]`, `tiers=[]`,
            `required=[]`, `forbidden=[]`, `edge_priors=[]`, `prior_network=None`.
        method: The algorithm and its budget. `name="auto"`, `space="dag"`, `chains=4`, `tolerance=0.05`,
            `max_steps="auto"`, `max_seconds=None`, `bootstrap=False`, `tabu_length=20`, `restarts=4`, `order=None`,
            `alpha=0.05`, `candidates="auto"`.
        summary: The output tables. `samples="auto"`, `importance="probability"`, `model_expected_fdr=0.05`,
            `shuffled_fdr=None`, `similarity=0.9`, `relations="auto"`.
        cluster: Where to run; by default on the caller's Dask client, or else in this process. `address=None`,
            `workers=None`, `tls=None`, `slurm=None`, `wait_seconds=30`, `checkpoint_seconds=30`.
        seed: The seed of every random choice.
        settings: Dotted keys, as `--set` takes them, such as `**{"method.chains": 8}`.

    Example:
        result = bnscale.learn("cells.h5ad", preset="expression", regulators="tfs.txt", data={"layer": "counts"})
    """
    from bnscale.config.loader import make_config_for_data
    from bnscale.workflow.pipeline import run_job

    sections = {"data": data, "annotations": annotations, "prepare": prepare, "model": model, "knowledge": knowledge}
    sections |= {"method": method, "summary": summary, "cluster": cluster}
    shorthands = {"output": out, "knowledge.regulators": regulators}
    overrides = {"preset": preset, "seed": seed, **sections, **settings}
    config = make_config_for_data(
        table, overrides | {key: value for key, value in shorthands.items() if value is not None}
    )
    return replace(run_job(config, table, overwrite), data=None if config.data.path else table)


@raise_gc_threshold()
def run(config: str | Path, *, out: str | Path | None = None, overwrite: bool = False, **settings: Any) -> Result:
    """Run the job in the YAML file `config`. `settings` override its keys; they and the rest are as in `learn`."""
    from bnscale.config.loader import read_config
    from bnscale.workflow.pipeline import run_job

    return run_job(read_config(config, settings | ({"output": out} if out else {})), overwrite=overwrite)


def load(folder: str | Path) -> Result:
    """Open the finished run in `folder`, which is a directory or a URL."""
    return read_result(folder)


def effect(result: Result | str | Path, source: str, target: str, data: Any = None, **options: Any) -> "Effect":
    """Call `Result.estimate_effect` with `source`, `target`, `data` and `options` on `result`, or its directory."""
    return (result if isinstance(result, Result) else load(result)).estimate_effect(source, target, data, **options)


@raise_gc_threshold()
def cross_validate(table: Any, /, *, folds: int = 10, graph: Any = None, **settings: Any) -> "pd.DataFrame":
    """Return the held-out log-likelihood of each of `folds` and each variable.

    `table` and `settings` are as in `learn`. Each fold learns a network from the other rows, or refits `graph`.
    """
    from bnscale.config.loader import make_config_for_data
    from bnscale.workflow.cross_validation import cross_validate_job

    return cross_validate_job(make_config_for_data(table, settings), table, folds, graph)
