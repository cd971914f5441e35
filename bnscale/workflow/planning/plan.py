"""`bnscale plan`: what a config means for its data, before any of the work is done."""

from dataclasses import dataclass

from dask.utils import format_bytes

from bnscale.config.loader import Config
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.lists import read_names
from bnscale.parallel.capacity import ClusterCapacity, get_cluster_capacity
from bnscale.parallel.connect import connect_executor
from bnscale.scores.registry import get_score_name
from bnscale.workflow.context import describe_types, open_job
from bnscale.workflow.planning.duration import describe_duration
from bnscale.workflow.planning.memory import check_memory, estimate_cache_bytes, estimate_memory
from bnscale.workflow.planning.shape import JobShape, estimate_shape
from bnscale.workflow.screen import ScreenJob, open_screen
from bnscale.workflow.validation import validate_local_files, validate_settings


@dataclass(frozen=True)
class JobPlan:
    config: Config
    names: list[str]
    annotations: list[str]
    shape: JobShape
    capacity: ClusterCapacity
    screen: ScreenJob | None = None  # if the screen model gives the edges

    def check_memory(self) -> None:
        """Raise an InputError if the job cannot fit a worker."""
        if self.screen:
            self.screen.check_memory(self.capacity)
        else:
            check_memory(self.config, self.shape, self.capacity)

    def __str__(self) -> str:
        config, shape, capacity = self.config, self.shape, self.capacity
        memory = estimate_memory(config, shape, capacity.worker_threads, capacity.can_spill).likely
        memory += estimate_cache_bytes(config, shape, capacity)
        levels = f", with up to {shape.level_counts.max()} levels" * (not shape.is_continuous.any())
        sample = f" in a sample of {shape.sampled_row_count:,} rows" * (shape.sampled_row_count < shape.row_count)
        sharding = ", in passes over rows that remain sharded" * shape.is_sharded(config)
        examples, regulators = format_name_list(self.names, 3), "no list, so any variable may be a parent"
        if config.knowledge.regulators is not None:
            listed = read_names(config.knowledge.regulators, names := set(self.names))
            regulators = f"{len(names.intersection(listed)):,} of the {len(listed):,} listed are among the variables"
        lines = {
            "data": config.data.path,
            "shape": f"{shape.row_count:,} samples of {len(self.names):,} variables ({examples})",
            "types": describe_types(self.names, shape.is_continuous) + levels,
            "missing": f"{shape.missing_fraction:.2%}{sample}",
            "annotations": format_name_list(self.annotations, 8) or "none",
            "regulators": regulators,
            "method": f"{shape.method}, with the score {get_score_name(config.model, shape.is_continuous)}{sharding}",
            "memory": f"about {format_bytes(memory)} of {format_bytes(capacity.worker_memory)}",
            "time": describe_duration(config, shape, capacity.total_threads),
        }
        if self.screen:
            memory, count = (
                self.screen.estimate_memory(capacity.worker_threads).likely,
                len(self.screen.design.terms.perturbations),
            )
            lines["method"] = f"screen, with {count:,} perturbed genes"
            lines["memory"] = f"about {format_bytes(memory)} of {format_bytes(capacity.worker_memory)}"
            lines["time"] = "one to three passes over the rows, and a fit that does not depend on their number"
        return "\n".join(f"{label:<13}{text}" for label, text in lines.items())


def make_plan(config: Config) -> JobPlan:
    """Open the data and check `config` as a run would, but read only a sample of the rows."""
    validate_settings(config)
    validate_local_files(config)
    with connect_executor(config.cluster) as executor:
        dataset, spec = open_job(config, executor)
        if (capacity := get_cluster_capacity(executor)) is None:
            raise InputError("No worker has joined the cluster at cluster.address. Start one, or remove the setting.")
        shape = estimate_shape(config, dataset, spec, executor)
        screen = open_screen(config, dataset, spec, executor)
    screen = None if screen is None or screen.reason_against else screen
    return JobPlan(config, list(spec.names), dataset.annotations.names, shape, capacity, screen)
