"""Running a command, and turning a user's mistake into one line."""

import atexit
import logging
import os
import sys
from collections.abc import Sequence
from io import TextIOWrapper

from fvlc_core.cli.parser import build_parser
from fvlc_core.errors import FvlcError, plain_errors
from fvlc_core.imports import collect_seldom
lazy from fvlc_core.cli.commands import COMMANDS


def run() -> None:
    """The `fvlc` command. It skips Python's teardown of torch, which takes half a second."""
    status = 1

    def leave() -> None:
        sys.stderr.flush()
        os._exit(status)

    atexit.register(leave)  # The first to be registered runs after all the others.
    try:
        status = main()
    except SystemExit as request:  # As after --help.
        sys.stdout.flush()
        status = request.code if isinstance(request.code, int) else 1
        raise


def main(arguments: Sequence[str] | None = None) -> int:
    collect_seldom()
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A redirect on Windows cannot hold every name.
    try:
        options = vars(build_parser().parse_args(arguments))

        with plain_errors():
            COMMANDS[options.pop("command")](**options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has enough. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (FvlcError, OSError) as error:
        print(f"fvlc: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
