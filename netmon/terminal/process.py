"""How a command logs, fails and exits. It does without typer, as `netmon-agent run` must."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from netmon.base.errors import NetmonError
from netmon.base.text import printable

DEFAULT_COLLECTOR = "http://127.0.0.1:8493"
USAGE_EXIT = 2


def note(message: str) -> None:
    """A line for a person. Standard output is kept for the result."""
    print(printable(message), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("httpx").setLevel(logging.WARNING)


def run_and_exit(name: str, command: Callable[[], int | None], failure_exit: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(command() or 0)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flushes it again
        sys.exit(141)
    except NetmonError as error:
        note(f"{name}: {error}")
    except Exception:
        # Python's own status for a crash is 1, which a scheduler's hook would take for a verdict.
        logging.getLogger(name).exception("%s crashed, which is a bug", name)
    sys.exit(failure_exit())
