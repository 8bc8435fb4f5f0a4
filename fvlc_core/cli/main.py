"""Running a command, and turning a user's mistake into one line."""

import logging
import os
import sys
from collections.abc import Sequence
from io import TextIOWrapper

from fvlc_core.cli.parser import build_parser
from fvlc_core.errors import FvlcError, plain_errors
from fvlc_core.imports import collect_seldom


def main(arguments: Sequence[str] | None = None) -> int:
    collect_seldom()
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A redirect on Windows cannot hold every name.
    try:
        options = vars(build_parser().parse_args(arguments))
        from fvlc_core.cli.commands import COMMANDS  # Only now, so that help does not wait for it.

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
