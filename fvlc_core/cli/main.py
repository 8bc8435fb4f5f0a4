"""Parsing the command line, and turning a user's mistake into one line."""

import logging
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import NoReturn

from fvlc_core.errors import FvlcError
from fvlc_core.settings import DEFAULT_ENCODER, DEFAULT_MODEL


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise FvlcError(f"{message} (see `{self.prog} --help`)")


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="fvlc", description="Concept bottleneck models that you can read, perturb and correct."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, package: str = "fvlc_core.cli") -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(module=f"{package}.{name}")
        return added

    serve = command("serve", "Start the dashboard.", package="fvlc_dashboard")
    serve.add_argument("--host", default="127.0.0.1", help="0.0.0.0 lets others on the network in")
    serve.add_argument("--port", type=int, default=8501, help="default: %(default)s")
    serve.add_argument("--no-browser", action="store_true", help="do not open a browser")

    explain = command("explain", "Name what is in photos, and the concepts behind each answer.")
    explain.add_argument("images", nargs="+", metavar="IMAGE", help="photos, or folders of them")
    explain.add_argument(
        "--model", default=DEFAULT_MODEL, help="a name or a folder (default: %(default)s)"
    )
    explain.add_argument("--variant", help="base, fvlc or fvlc-plus (default: the most stable)")
    explain.add_argument(
        "--top", type=int, default=5, metavar="K", help="concepts a photo (default: 5)"
    )
    formats = explain.add_mutually_exclusive_group()
    for name in ("json", "csv"):
        formats.add_argument(
            f"--{name}",
            dest="format",
            action="store_const",
            const=name,
            default="table",
            help=f"print {name.upper()}",
        )

    train = command("train", "Train a model on your own photos.")
    train.add_argument(
        "data", metavar="DATA", help="a folder with a subfolder of photos for each class"
    )
    train.add_argument("--out", required=True, metavar="DIR", help="the folder for the model")
    train.add_argument(
        "--concepts", metavar="FILE", help="one a line (default: the everyday vocabulary)"
    )
    train.add_argument("--method", default="label-free", help="default: %(default)s")
    train.add_argument(
        "--objective", default="full", help="FVLC's: full (default) or projection-only"
    )
    train.add_argument("--encoder", default=DEFAULT_ENCODER, help="default: %(default)s")
    train.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    train.add_argument("--overwrite", action="store_true", help="replace the model in DIR")

    for encodes in (explain, train):
        encodes.add_argument("--device", default="auto", help="auto (default), cuda, mps or cpu")

    command("models", "List the shipped and trained models.")
    command("download", "Fetch every model's encoder, so that all of them work offline.")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A redirect on Windows cannot hold every name.
    try:
        options = vars(build_parser().parse_args(arguments))
        import_module(options.pop("module")).run(**options)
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
