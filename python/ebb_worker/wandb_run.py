"""Hosts one run of Weights & Biases, with the `wandb` package of the user's interpreter."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ebb_worker.user_code import UsageError

# The variable that sets each argument of `wandb.init` for which Ebb has a default.
VARIABLES = {
    "project": "WANDB_PROJECT",
    "name": "WANDB_NAME",
    "id": "WANDB_RUN_ID",
    "dir": "WANDB_DIR",
}


@contextmanager
def without_traceback() -> Iterator[None]:
    """Ebb retries in a new worker, and each one would print the traceback again."""
    try:
        yield
    except Exception as error:
        raise UsageError(f"{type(error).__name__}: {error}") from error


class UploadWatch(logging.Handler):
    """When W&B gives up uploading a run, it raises nothing, and only logs a warning."""

    has_failed = False

    def emit(self, record: logging.LogRecord) -> None:
        self.has_failed |= "Fatal error while uploading" in record.getMessage()


class WandbHost:
    """A request has either `rows` to log, or the `exit_code` that ends the run."""

    def __init__(
        self, given: dict[str, Any], defaults: dict[str, str], config: dict[str, Any], live: bool
    ) -> None:
        """The job's values in `given` come before W&B's variables, and those before `defaults`."""
        os.environ.setdefault("WANDB_SILENT", "true")
        os.environ.setdefault("WANDB_CONSOLE", "off")
        try:
            import wandb
        except ImportError as error:
            raise UsageError(
                f"{sys.executable} cannot import wandb ({error}). Install it there, or set "
                "trackers.wandb.interpreter"
            ) from error

        arguments: dict[str, Any] = {
            key: value for key, value in defaults.items() if not os.environ.get(VARIABLES[key])
        }
        arguments |= {key: value for key, value in given.items() if value is not None}
        # The machine that sends a run afterwards is not the one that trained it.
        settings = None if live else wandb.Settings(x_disable_stats=True, x_disable_meta=True)
        with without_traceback():
            self.run = wandb.init(
                **arguments, config=config, resume="allow", allow_val_change=True, settings=settings
            )
        self.uploads = UploadWatch()
        messages = logging.Logger("wandb messages", logging.WARNING)
        messages.addHandler(self.uploads)
        wandb.termsetup(self.run.settings, messages)  # It gets what WANDB_SILENT hides.
        self.log_file = self.run.settings.log_internal

    def describe(self) -> dict[str, Any]:
        if self.run.disabled:
            return {"location": "disabled by W&B's settings", "offline": False}
        location = str(Path(self.run.dir).parent) if self.run.offline else self.run.url
        return {"location": location, "offline": self.run.offline}

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        with without_traceback():
            for row in request.get("rows", []):
                self.run.log(row["values"], step=row["step"], commit=True)
            if "exit_code" in request:
                self.run.finish(exit_code=request["exit_code"])
                # This waits for W&B's own process, which ends with the worker, to close its files.
                sys.modules["wandb"].teardown()
        if self.uploads.has_failed:
            raise UsageError(f"W&B gave up uploading; see {self.log_file}")
        return {}
