"""The `shmreplay` command."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence

from .._errors import ShmReplayError, WorkerError
from .._util.interrupts import insisting
from .arguments import build_parser
from .text import UsageError, complain, explain, printable


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 done, 1 failed, 2 bad usage, 130 interrupted."""
    if sys.stdout is None:  # it was closed
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    warnings.showwarning = lambda message, *_, **__: complain(f"warning: {explain(message)}")
    try:
        with insisting():
            arguments = build_parser().parse_args(argv)
            status: int | None = arguments.run(arguments)
            sys.stdout.flush()
    except UsageError as error:
        complain(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `shmreplay watch NAME | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except WorkerError as error:
        print("shmreplay:", "\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        return 1
    except (ShmReplayError, OSError, ValueError, ImportError) as error:
        complain(explain(error))
        return 1
    return status or 0
