"""The process of one submitted job. It reads the job request from stdin and writes status updates as JSON lines."""

import json
import logging
import sys
from typing import Any

import dask

from bnscale._utils.progress import StderrHandler, progress_log, set_log_handler
from bnscale.config.loader import make_config
from bnscale.exceptions import InputError, format_memory_error
from bnscale.workflow.pipeline import run_job


def _report_status(**update: Any) -> None:
    print(json.dumps(update), flush=True)


class _StatusLogHandler(StderrHandler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.name == progress_log.name:
            _report_status(**dict(zip(("stage", "share_done", "note"), record.args or (), strict=True)))
        else:
            _report_status(line=self.format(record))


def main() -> int:
    job_request = json.load(sys.stdin)
    set_log_handler(_StatusLogHandler())
    progress_log.setLevel(logging.DEBUG)
    try:
        with dask.config.set(job_request["dask"]):
            result = run_job(
                make_config(job_request["overrides"], job_request["config"]), overwrite=job_request["overwrite"]
            )
    except (InputError, OSError) as error:
        _report_status(error=str(error))
        return 1
    except MemoryError as error:
        _report_status(error=format_memory_error(error))
        return 1
    _report_status(converged=result.converged, stage=None, share_done=1.0, note="")
    return 0


if __name__ == "__main__":
    sys.exit(main())
