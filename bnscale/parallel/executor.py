"""Submitting tasks and collecting their results."""

import functools
import math
import secrets
import time
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol, TypeVar, cast

import dask
from dask.task_spec import Task
from dask.utils import funcname
from distributed import Client, Future, as_completed

from bnscale._utils.build_id import get_build_id
from bnscale._utils.progress import StageProgress
from bnscale._utils.redaction import SecretRedactor
from bnscale.parallel.health import check_build_id
from bnscale.parallel.native_settings import apply_native_settings
from bnscale.parallel.reduction import Combine, PairwiseTree, choose_calls_per_task, reduce_calls, split_calls
from bnscale.parallel.shared_context import SharedContext

T = TypeVar("T")

_WORKER_LIST_TTL_SECONDS = 1.0
# An edge list can exceed the size at which Dask warns users to load their data another way.
_ALLOW_LARGE_GRAPHS = SharedContext(
    lambda: dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"})
)


class PassCheckpoint(Protocol):
    """Stores the subtrees of an unfinished `Executor.map_reduce`, as (leaf count, result) pairs."""

    def load(self) -> list[tuple[int, Future[Any]]]:
        """Return the saved subtrees, or none."""

    def save_if_due(self, subtrees: Sequence[tuple[int, Future[Any]]]) -> None:
        """Start to save `subtrees` without waiting, if enough time has passed."""

    def wait_until_saved(self) -> None:
        """Wait for the save that is in progress, if any."""


class Executor:
    """The operations that bnscale runs on the Dask `client`. A future among a task's arguments becomes its result."""

    def __init__(self, client: Client) -> None:
        self._client, self._is_in_process = client, is_in_process(client)
        self._slots, self._slots_expiry_time = list[str](), -math.inf
        self._slot_offset = uuid.uuid4().int  # so that jobs that share a cluster start on different workers
        self._futures = weakref.WeakSet[Future[Any]]()
        self._pass_checkpoints: Iterator[PassCheckpoint] = iter(())
        self.job_id = secrets.token_hex(8)  # part of each task's key

    def submit(
        self, function: Callable[..., T], *arguments: Any, turn: int | None = None, is_urgent: bool = False
    ) -> Future[T]:
        """Start `function(*arguments)` near its inputs or, given its index `turn` in a batch, round-robin over threads.

        Dask would start a whole batch on the workers that hold its common input, and rebalance only a second later.
        With `is_urgent`, the task precedes those already queued, which suits a task that frees memory.
        """
        key = f"{funcname(function)}-{self.job_id}{secrets.token_hex(8)}"
        options: dict[str, Any] = {"key": key, "priority": int(is_urgent)}
        if turn is not None and (slots := self._get_slots()):
            options |= {"workers": [slots[(self._slot_offset + turn) % len(slots)]], "allow_other_workers": True}
        runner: Any = (_run_task,) if self._is_in_process else (_run_on_remote_worker, get_build_id())
        with _ALLOW_LARGE_GRAPHS:
            return self._track_future(self._client.submit(*runner, function, *arguments, **options))

    def map_tasks(self, function: Callable[..., T], calls: Iterable[Sequence[Any]]) -> Iterator[Future[T]]:
        """Lazily submit `function` with each argument list in `calls`, round-robin over threads."""
        return (self.submit(function, *arguments, turn=index) for index, arguments in enumerate(calls))

    @staticmethod
    def defer(function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Return a task argument that becomes `function(*arguments)` inside each task that receives it.

        It replaces `submit` for a `function` that is faster than scheduling a task. It has no `result` method.
        """
        return cast(Future[T], Task(None, function, *arguments))

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function(*arguments)` as a task and return its result."""
        return self.submit(function, *arguments).result()

    def broadcast_value(self, value: T) -> Future[T]:
        """Send `value` to the workers once, for many tasks to use."""
        if self._is_in_process:
            return self._track_future(self._client.scatter([value], hash=False)[0])
        # A scattered value is lost with its worker, whereas the scheduler can rerun a task.
        return self.submit(getattr, _OpaqueValue(value), "value")

    def compute(self, collections: Sequence[Any]) -> list[Future[Any]]:
        """Start computing the Dask `collections`."""
        return list(map(self._track_future, self._client.compute(list(collections))))

    def gather(self, futures: Sequence[Future[T]], progress: StageProgress | None = None) -> list[T]:
        """Fetch the results of `futures` in order, reporting each completion to `progress`."""
        if progress:
            self.wait_for_tasks(futures, progress)
        return self._client.gather(list(futures))

    def wait_for_tasks(self, futures: Sequence[Future[Any]], progress: StageProgress | None = None) -> None:
        """Wait for `futures` without fetching their results, reporting each completion to `progress`."""
        completions = as_completed(futures, loop=self._client.loop)
        for done_count in range(1, len(futures) + 1):
            # Iterated from this thread, `as_completed` can miss a notification and then sleeps for 0.1 s.
            future = self._client.sync(anext, completions)
            if future.status in ("error", "cancelled"):
                future.result()
            if progress:
                progress.update(done_count / len(futures))

    def limit_in_flight(
        self, tasks: Iterator[Future[T]], task_count: int, progress: StageProgress | None, tasks_per_thread: int = 2
    ) -> Iterator[Future[T]]:
        """Yield the `task_count` lazily submitted `tasks` in order as they finish, reporting to `progress`.

        At most `tasks_per_thread` are in flight for each thread, which bounds the memory of unconsumed results.
        """
        in_flight = deque[Future[T]]()
        for index in range(task_count):
            in_flight.extend(islice(tasks, max(tasks_per_thread * self.thread_count - len(in_flight), 0)))
            self.wait_for_tasks([in_flight[0]])
            if progress:
                progress.update((index + 1) / task_count)
            yield in_flight.popleft()

    def reduce(self, combine: Combine, futures: Iterable[Future[T]]) -> Future[T]:
        """Merge the results of `futures` pairwise with `combine`, in a fixed order."""
        tree = ReductionTree(self, combine)
        deque(map(tree.add, futures), 0)  # a loop variable would keep each result alive until the next arrives
        return tree.get_root()

    def map_reduce(
        self, combine: Combine, function: Callable[..., T], calls: Sequence[Sequence[Any]],
        progress: StageProgress | None, resident_calls: Container[int] = (),
    ) -> Future[T]:  # fmt: skip
        """Run `function` with each argument list in `calls`, merge with `combine`, and report to `progress`.

        On many threads, a task computes a whole subtree of the merges, so the result is the same on any cluster.
        The calls with indices in `resident_calls` have large inputs, and run on the workers that hold them.
        """
        tree, checkpoint = ReductionTree(self, combine), next(self._pass_checkpoints, None)
        tree.subtrees = checkpoint.load() if checkpoint else []
        size = choose_calls_per_task(len(calls), self.thread_count)
        spans = split_calls(tree.leaf_count, len(calls), size)

        def submit_span(span: range) -> Future[T]:
            arguments = [list(calls[index]) for index in span]
            turn = None if span.start in resident_calls else span.start // size
            if len(span) == 1:
                return self.submit(function, *arguments[0], turn=turn)
            return self.submit(reduce_calls, combine, function, arguments, turn=turn)

        results = self.limit_in_flight(map(submit_span, spans), len(spans), progress)
        for span in spans:
            tree.add(next(results), len(span))
            if checkpoint and span.stop < len(calls):
                checkpoint.save_if_due(tree.subtrees)
        if checkpoint:
            checkpoint.wait_until_saved()
        return tree.get_root()

    @contextmanager
    def checkpoint_passes(self, checkpoints: Iterator[PassCheckpoint]) -> Iterator[None]:
        """Within the block, give each `map_reduce` the next of `checkpoints`."""
        previous, self._pass_checkpoints = self._pass_checkpoints, checkpoints
        try:
            yield
        finally:
            self._pass_checkpoints = previous

    def ask_workers(self, function: Callable[..., T]) -> list[T]:
        """Run `function` on every worker without waiting for a free thread. Workers that fail are omitted."""
        return list(self._client.run(function, on_error="ignore").values())

    def count_waves(self, task_count: int) -> int:
        """Return the number of parallel rounds that `task_count` tasks need. Only time budgets may depend on it."""
        return -(-task_count // self.thread_count)

    def release_futures(self) -> None:
        """Release all tasks and results, which a stored traceback would otherwise keep on the cluster."""
        for future in list(self._futures):
            future.release()

    @property
    def thread_count(self) -> int:
        return max(len(self._get_slots()), 1)

    def _track_future(self, future: Future[T]) -> Future[T]:
        self._futures.add(future)
        return future

    def _get_slots(self) -> list[str]:
        """Return a worker address for each thread: every worker once, then again those with more threads."""
        if time.monotonic() > self._slots_expiry_time:
            threads = self._client.nthreads()
            slots = sorted((index, worker) for worker, count in threads.items() for index in range(count))
            self._slots = [worker for _, worker in slots]
            self._slots_expiry_time = time.monotonic() + _WORKER_LIST_TTL_SECONDS
        return self._slots


class ReductionTree(PairwiseTree):
    """A `PairwiseTree` of futures, whose merges with `combine` are tasks of `executor`."""

    def __init__(self, executor: Executor, combine: Combine) -> None:
        super().__init__(functools.partial(executor.submit, combine, is_urgent=True))


def is_in_process(client: Client) -> bool:
    """Return whether the scheduler of `client` runs in this process and communicates through queues."""
    return str(client.scheduler and client.scheduler.address).startswith("inproc://")


def _run_task(function: Callable[..., T], *arguments: Any) -> T:
    with apply_native_settings():
        return function(*arguments)


def _run_on_remote_worker(client_build_id: str, function: Callable[..., T], *arguments: Any) -> T:
    check_build_id("A worker", get_build_id(), client_build_id)
    try:
        return _run_task(function, *arguments)
    except Exception as error:
        with SecretRedactor(str(error).split()).redact_output():  # Dask writes the error to the worker's log
            raise


@dataclass(frozen=True)
class _OpaqueValue:
    """Prevents Dask from searching `value` for futures."""

    value: Any
