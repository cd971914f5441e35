"""The stages of a job, in order. The command line and the Python API both call `run_job`."""

import hashlib
import json
import platform
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import PurePosixPath
from typing import Any

from bnscale import __version__
from bnscale._utils.progress import StageTimer, log
from bnscale._utils.redaction import SecretRedactor
from bnscale._utils.signals import raise_on_sigterm
from bnscale.config.loader import Config
from bnscale.exceptions import InputError
from bnscale.grn.prior_network import PriorNetwork
from bnscale.grn.ranking import add_importance
from bnscale.io.checkpoints.store import NULL_STORE
from bnscale.io.directory import Directory
from bnscale.io.lists import read_names
from bnscale.io.run_files import FORMAT_VERSION, read_run_record
from bnscale.learners.registry import run_learner, select_method
from bnscale.parallel.connect import connect_executor
from bnscale.posterior.selection import select_by_shuffled_fdr
from bnscale.posterior.summary import LearnerResult, summarize_posterior
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.results.result import Result
from bnscale.results.store import RESULT_FILES, get_result_location, read_result
from bnscale.workflow.context import PreparedJob, open_job, prepare_job
from bnscale.workflow.edge_curves import compute_edge_curves
from bnscale.workflow.gene_tables import add_gene_tables, open_prior_network
from bnscale.workflow.input_record import build_input_record
from bnscale.workflow.output_directory import lock_output_directory
from bnscale.workflow.planning.memory import check_job_size
from bnscale.workflow.postprocessing import postprocess_tables
from bnscale.workflow.screen import add_perturbation_effects, open_screen, run_screen
from bnscale.workflow.validation import validate_local_files, validate_settings


def run_job(config: Config, table: Any = None, overwrite: bool = False) -> Result:
    """Learn from `config.data.path`, or else from `table`, and write `config.output` if it is set."""
    timer, redactor = StageTimer(config.method.max_seconds), SecretRedactor(config.model_dump(mode="json"))
    with redactor.redact_output(), raise_on_sigterm(), ExitStack() as stack:
        validate_settings(config)
        validate_local_files(config)
        directory = _open_output_directory(config.output, config.data.path)
        with timer.measure_stage("start"):
            executor = stack.enter_context(connect_executor(config.cluster))
            dataset, spec = open_job(config, executor, table)
            screen = open_screen(config, dataset, spec, executor)
            if not screen or screen.reason_against:
                check_job_size(config, dataset, spec, executor)
            prior = open_prior_network(config, dataset, spec)
        fingerprint = _select_fingerprint(dataset.fingerprint, directory)
        request = redactor.redact(_describe_request(config, fingerprint, spec, prior))
        output = directory and stack.enter_context(lock_output_directory(directory, request, overwrite))
        if directory and not output:
            log.info("%s already holds this run", directory)
            return read_result(directory)
        store = output.store if output else NULL_STORE
        prepare = partial(prepare_job, dataset=dataset, spec=spec, executor=executor, timer=timer, store=store)
        if screen and not screen.reason_against:
            result = run_screen(screen, timer, store)
        else:
            result = _summarize_job(config, *_learn_structure(config, prepare), spec)
            result = add_perturbation_effects(screen, result, timer, store) if screen else result
        result = add_gene_tables(config, result, prior, dataset, spec, executor, timer)
        dataset.check_unchanged()
        read = {"rows": dataset.row_count, "input": build_input_record(config, dataset, spec)}
        result = replace(result, run={**result.run, **read, **request})
        if output:
            output.commit_result(result := replace(result, folder=get_result_location(output.directory)))
        return result


def _learn_structure(config: Config, prepare: Callable[[Config], PreparedJob]) -> tuple[PreparedJob, LearnerResult]:
    job, budgets = prepare(config), config.method.model_dump()
    context = job.context
    shape = context.variables.is_continuous, context.variables.row_count, context.max_parents
    method = select_method(config.method, *shape, bool(config.annotations.groups), job.estimate_family_seconds())
    context, result = run_learner(method, context, job.preprocessing.notes)
    job = replace(job, context=context)
    if config.summary.importance == "regression":
        result = context.open_checkpoint("ranking", budgets).load_or_compute(partial(add_importance, context, result))
    if not (max_fdr := config.summary.shuffled_fdr):
        return job, result
    log.info("running again on shuffled data")
    method_settings = config.method.model_copy(update={"name": result.method})
    shuffled = {"prepare": config.prepare.model_copy(update={"shuffle": True}), "method": method_settings}
    null_result = run_learner(result.method, prepare(config.model_copy(update=shuffled)).context, [])[1]
    pairs = select_by_shuffled_fdr(result.edges, null_result.edges, max_fdr)
    diagnostics = result.diagnostics | {"chance_threshold": pairs["adjacency"].min() if len(pairs) else None}
    return job, replace(result, diagnostics=diagnostics, tables=result.tables | {"beyond_chance_edges": pairs})


def _summarize_job(config: Config, job: PreparedJob, result: LearnerResult, spec: DatasetSpec) -> Result:
    context = job.context
    with context.timer.measure_stage("summary"):
        arguments = context.problem, context.variables, result, config.summary, config.seed
        tables, best_log_score = context.executor.call(summarize_posterior, *arguments)
        tables |= compute_edge_curves(job, result)
    tables = job.selection.add_tables(tables, context.variables)
    run = {
        "status": "complete",
        "method": result.method,
        "converged": bool(result.converged),
        "score": job.score_name,
        "model": job.selection.to_record(context.variables),
        "best_log_score": best_log_score,
        "variables": len(spec.current_names),
        "preparation": job.preprocessing.notes,
        "samples": len(result.samples),
        "diagnostics": result.diagnostics,
        "seconds": context.timer.seconds,
        "tables": sorted(tables),
    }
    tables = postprocess_tables(tables, spec.lag_origins, job.preprocessing.left_out)
    return Result(tables, run, preprocessing_bytes=job.preprocessing.fitted.to_bytes())


def _open_output_directory(location: str | None, data_path: str | None) -> Directory | None:
    if location is None:
        return None
    output, data = (PurePosixPath(path.removeprefix("file://")) for path in (location, data_path or location + "_"))
    if output.is_relative_to(data) or (data.parent == output and data.name in RESULT_FILES):
        raise InputError(f"The output {location} would mix with the data at {data_path}. Choose another directory.")
    return Directory.from_location(location)


def _select_fingerprint(fingerprint: str, directory: Directory | None) -> str:
    """Return `fingerprint`, or its form in version 0.1.0 if the run in `directory` recorded that."""
    legacy = getattr(fingerprint, "legacy", fingerprint)
    with suppress(InputError, OSError, KeyError):  # locking the directory reports these
        if directory and legacy != fingerprint and (read_run_record(directory) or {})["fingerprint"]["data"] == legacy:
            return legacy
    return str(fingerprint)


def _describe_request(
    config: Config, data_fingerprint: str, spec: DatasetSpec, prior: PriorNetwork | None
) -> dict[str, Any]:
    """Return the entries of run.json that identify the job."""
    libraries = {name: version(name) for name in ("numpy", "numba", "pyarrow", "dask", "distributed")}
    inputs = {"variables": spec.names, "knowledge": [records.tolist() for records in spec.constraints]}
    if prior:
        inputs["knowledge"] = [*inputs["knowledge"], prior.compute_digest()]
    inputs["order"] = read_names(config.method.order or [], spec.names)
    digests = {name: hashlib.sha256(json.dumps(value).encode()).hexdigest() for name, value in inputs.items()}
    return {
        "config": config.model_dump(mode="json", exclude={"cluster": {"slurm": {"prologue"}}}),  # may hold credentials
        "fingerprint": {"data": data_fingerprint, **digests},
        "versions": {"bnscale": __version__, "python": platform.python_version(), **libraries},
        "format_version": FORMAT_VERSION,
    }
