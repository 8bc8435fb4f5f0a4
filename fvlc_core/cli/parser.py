"""The commands and their options. It imports nothing slow, so that help is quick."""

from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from functools import partial
from itertools import groupby
from typing import Any, NoReturn

from fvlc_core.config import DEFAULT_METHOD, DEFAULT_MODEL, METHOD_DEFAULTS, PRESETS, SETTINGS
from fvlc_core.errors import FvlcError
from fvlc_core.training.methods import BUILT_IN

PHOTOS = "a folder or a zip: a subfolder a class, photos with a table of labels, or a standard set"
CONCEPT_LABELS = "a table with a class or an image column, or CUB's attribute files"
POINTS = "where parts lie: a table of image, part, x and y, or CUB's parts folder"
ENCODERS = "ARCH:TAG, ARCH:FILE, hf-hub:REPO, local-dir:DIR or timm:NAME"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise FvlcError(f"{message} (see `{self.prog} --help`)")


class _InOrder(Action):
    """Keeps several flags in one list, each with its own words."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, flag: str | None = None
    ) -> None:
        setattr(namespace, self.dest, [*getattr(namespace, self.dest), [flag, *values]])


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="fvlc", description="Concept bottleneck models that you can read, perturb and correct."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    _serve(command("serve", "Start the dashboard."))
    _explain(command("explain", "Name what is in photos, and the concepts behind each answer."))
    _train(command("train", "Train a model on your own photos, or on class names alone."))
    _evaluate(command("evaluate", "Measure a model's accuracy and stability on labelled photos."))
    _audit(command("audit", "Test whether a model's concepts are really in the photos."))
    _reproduce(command("reproduce", "Run the FVLC paper's experiment, and give its Tables 1 to 3."))
    _mend(command("mend", "Edit a model's weights, and see what that fixes and breaks."))
    _tcav(command("tcav", "Test whether classes depend on concepts that are shown by example."))
    _compare_methods(command("compare-methods", "Train and measure every method on one data set."))
    command("models", "List the shipped and trained models.")
    _export(command("export", "Write a model as one file."))
    command("import", "List the model in an exported file.").add_argument("file", metavar="FILE")
    _device(command("worker", "Take the training runs that the dashboard queues."))
    _download(command("download", "Fetch pretrained networks, so that all pages work offline."))
    return parser


def _serve(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="0.0.0.0 lets others on the network in")
    add("--port", type=int, default=8501, help="default: %(default)s")
    add(
        "--public-url",
        metavar="URL",
        help="what visitors type, if not this host ($FVLC_PUBLIC_URL)",
    )
    add("--seats", type=int, default=60, metavar="N", help="visitors at once (default: 60)")
    add("--no-browser", action="store_true", help="do not open a browser")
    add("--no-worker", action="store_true", help="leave training to `fvlc worker` elsewhere")
    _device(parser)


def _download(parser: ArgumentParser) -> None:
    about = f"{ENCODERS} (default: every listed model's, and the Concepts page's ResNet-18)"
    parser.add_argument("encoders", nargs="*", metavar="ENCODER", help=about)


def _explain(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGE", help="photos, or folders of them")
    add("--model", default=DEFAULT_MODEL, help="a name or a folder (default: %(default)s)")
    add("--variant", help="base, fvlc or fvlc-plus (default: the most stable)")
    add("--top", type=int, default=5, metavar="K", help="concepts a photo (default: 5)")
    _formats(parser, "json", "csv")
    _device(parser)


def _train(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="?", metavar="DATA", help=PHOTOS)
    add("--out", metavar="DIR", help="the folder for the model")
    add("--overwrite", action="store_true", help="replace the model in DIR")
    methods = f"{', '.join(BUILT_IN)}, or a plugin's"
    add("--method", help=f"{methods} (default: {DEFAULT_METHOD}; label-free for tiny images)")
    add("--preset", default="standard", help=f"{', '.join(PRESETS)} (default: %(default)s)")
    add("--check", action="store_true", help="only report on the photos and the concepts")
    add = parser.add_argument_group("Data").add_argument
    add("--classes", nargs="+", metavar="NAME", help="class names, in place of DATA")
    add("--unlabelled", metavar="DIR", help="with --classes, photos of the kind that it will see")
    add("--demo", action="store_true", help="shipped CIFAR-10 features, in place of DATA")
    _reading(parser)
    add = parser.add_argument_group("Concepts (by default, proposed offline)").add_argument
    add("--concepts", metavar="FILE", help="one a line, a table by class, or a folder of photos")
    add("--concept-labels", metavar="FILE", help=CONCEPT_LABELS)
    add("--points", metavar="FILE", help=POINTS)
    add("--llm-url", metavar="URL", help="an OpenAI-compatible server; its key is $FVLC_LLM_KEY")
    add("--llm-model", metavar="NAME", help="the model to ask there")
    add("--conceptnet", metavar="FILE", help="ConceptNet's assertions")
    for group, settings in groupby(SETTINGS, lambda setting: setting.group):
        add = parser.add_argument_group(group).add_argument
        for setting in settings:
            about = f"{setting.about}: {', '.join(setting.choices)}".rstrip(": ")
            default = str(setting.default)
            for method, changes in METHOD_DEFAULTS.items():
                if setting.name in changes:
                    default = f"{changes[setting.name]} for {method}, or else {default}"
            add(
                f"--{setting.name.replace('_', '-')}",
                type=type(setting.default),
                default=SUPPRESS,
                metavar="NAME" if isinstance(setting.default, str) else "N",
                help=f"{about} (default: {default})" if default else about,
            )


def _reading(parser: ArgumentParser) -> None:
    """Each of `Choices`. A command that needs one stops, and shows the values that it can take."""
    group = parser.add_argument_group("Data that can be read in several ways")
    add = partial(group.add_argument, default=SUPPRESS)
    about = "a table of classes, or FILE:SHEET; or folders, subfolders, both or names"
    add("--labels", action="append", metavar="FILE", help=about)
    add("--label-column", metavar="NAME", help="the column of classes")
    add("--several-labels", metavar="HOW", help="for a photo with several: first, skip or combine")
    add("--splits", metavar="SOURCE", help="the source of the splits, or none")
    add("--groups", metavar="COLUMN", help="what stays in one split: a column, folders or none")
    add("--skip", action="append", metavar="FOLDER", help="leave out the folders of that name")
    add("--encoding", metavar="NAME", help="of tables and lists that are not Unicode, such as gbk")
    add("--zip-encoding", metavar="NAME", help="of the names in a zip, such as gbk")


def _export(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a name or a folder")
    parser.add_argument("--out", metavar="FILE", help="default: MODEL.fvlc")


def _evaluate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name or a folder")
    add("data", metavar="DATA", help=PHOTOS)
    _reading(parser)
    add("--out", metavar="DIR", help="also save JSON, CSV, LaTeX, SVG and PDF there")
    add("--overwrite", action="store_true", help="replace the results in DIR")
    _count(parser, "--stability-photos", "photos to perturb (default: 1000; 0 for accuracy alone)")
    _count(parser, "--attack-photos", "photos for the pixel attack, which is slow (default: 0)")
    _count(parser, "--concepts-per-class", "also measure the head cut down to this many")
    add("--own-classes", action="store_true", help="choose among the data's classes alone")
    add("--seed", type=int, default=0, help="default: %(default)s")
    _formats(parser, "json", "csv", "latex")
    _device(parser)


def _audit(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name or a folder")
    add("data", metavar="DATA", help=f"{PHOTOS}; or a folder of unlabelled photos")
    add("--variant", help="base, fvlc or fvlc-plus (default: the most stable)")
    add("--concept-labels", metavar="FILE", help=CONCEPT_LABELS)
    add("--points", metavar="FILE", help=POINTS)
    add("--masks", metavar="DIR", help="a subfolder of masks for each part or concept")
    _count(parser, "--photos", "photos to cover and to crop, which is slow (default: 40)")
    _reading(parser)
    add("--out", metavar="DIR", help="also save JSON, CSV, LaTeX, SVG and PDF there")
    add("--overwrite", action="store_true", help="replace the results in DIR")
    add("--seed", type=int, default=0, help="default: %(default)s")
    _formats(parser, "json", "csv", "latex")
    _device(parser)


def _reproduce(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("preset", metavar="PRESET", help="cifar10, cifar100, cub or places365")
    add("data", metavar="DATA", help="that data set, as distributed or in train and test folders")
    add("--out", required=True, metavar="DIR", help="for the results; a run in it is resumed")
    add("--concepts", metavar="FILE", help="one a line (default: a shipped vocabulary)")
    add("--backbone", help="an open_clip encoder, or timm:NAME (default: the paper's)")
    add("--teacher", default=SUPPRESS, help="an open_clip encoder (default: the paper's)")
    _count(parser, "--train-photos", "at most this many, a tenth to validate (default: 50000)")
    _count(parser, "--test-photos", "at most this many (default: 10000)")
    _count(parser, "--seeds", "runs to average (default: 3)")
    _reading(parser)
    _formats(parser, "json", "csv", "latex")
    _device(parser)


def _mend(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name or a folder")
    add("--weights", metavar="CLASS", help="list the concepts that a class uses")
    add("--photos", metavar="DATA", help="labelled photos, in place of its validation photos")
    add("--out", metavar="DIR", help="save the result there, as a new model")
    add("--overwrite", action="store_true", help="replace the model in DIR")
    add = parser.add_argument_group("Edits, which are made in the order given").add_argument
    for flag, words, about in (
        ("--prune", ("CLASS", "CONCEPT"), "zero a weight"),
        ("--prune-normalize", ("CLASS", "CONCEPT"), "zero it, and restore the class's L1 norm"),
        ("--set", ("CLASS", "CONCEPT", "WEIGHT"), "set a weight"),
        ("--fine-tune", (), "train the head further, on half of the photos"),
    ):
        add(flag, nargs=len(words), metavar=words, action=_InOrder, dest="edits", help=about)
    parser.set_defaults(edits=[])
    _reading(parser)


def _tcav(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name or a folder, or timm:NAME for a plain classifier")
    add("concepts", metavar="CONCEPTS", help="a folder of examples, or one with a folder a concept")
    add("data", metavar="DATA", help="photos of the classes to test, with a subfolder a class")
    add("--layer", help="default: the one three quarters of the way up")
    _count(parser, "--runs", "CAVs to fit for each concept (default: 20)")
    add("--seed", type=int, default=0, help="default: %(default)s")
    _reading(parser)
    _formats(parser, "json", "csv", "latex")
    _device(parser)


def _compare_methods(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=f"{PHOTOS}; with test photos")
    add("--concept-labels", metavar="FILE", help=f"{CONCEPT_LABELS} (some methods need them)")
    add("--concepts", metavar="FILE", help="one a line, for the methods that learn from words")
    add("--out", required=True, metavar="DIR", help="for JSON, CSV, LaTeX, SVG and PDF")
    add("--overwrite", action="store_true", help="replace the results in DIR")
    _count(parser, "--seeds", "runs to average (default: 3)")
    _reading(parser)
    _formats(parser, "json", "csv", "latex")
    _device(parser)


def _count(parser: ArgumentParser, flag: str, about: str) -> None:
    parser.add_argument(flag, type=int, default=SUPPRESS, metavar="N", help=about)


def _formats(parser: ArgumentParser, *names: str) -> None:
    parser.set_defaults(format="table")
    formats = parser.add_mutually_exclusive_group()
    for name in names:
        formats.add_argument(
            f"--{name}",
            dest="format",
            action="store_const",
            const=name,
            default=SUPPRESS,
            help=f"print as {name}",
        )


def _device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cuda, mps or cpu")
