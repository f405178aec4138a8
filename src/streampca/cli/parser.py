"""The commands and their arguments."""

import argparse
import io
import re
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn

from streampca.cli import commands, flags
from streampca.errors import UsageError
from streampca.version import __version__

Command = Callable[..., None]

_INPUT = "a file, a Zarr store or its URL, or a quoted glob"
_ARRAY = "a .zarr, .h5 or .npy"
_EXAMPLES = """\
examples:
  streampca fit day1.nwb -k 50 --memory 2GB -o pca.zarr --scores scores.zarr
  streampca report pca.zarr --scores scores.zarr -o report.html
  streampca update pca.zarr 'day*.nwb'

exit status: 0; 1 for a data or disk problem; 2 for a usage error"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # A flag that is not given is left out, so that the Python call's default is the only one.
        super().__init__(**settings, argument_default=argparse.SUPPRESS, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def parse(words: Sequence[str]) -> tuple[Command, dict[str, Any]]:
    """The command that `words` ask for, and its keywords."""
    try:
        with redirect_stdout(io.StringIO()) as said:
            given, rest = build().parse_known_args(_with_values_attached(words))
    except SystemExit:  # --help or --version, which are shown as any result is
        return lambda show: show(said.getvalue()), {}
    keywords = vars(given)
    parser, command = keywords.pop("parser"), keywords.pop("command")
    if rest:  # argparse takes inputs from one place only, but they may stand on both sides of a flag
        if "inputs" not in keywords or any(word.startswith("-") for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        keywords["inputs"] = [*(keywords["inputs"] or ()), *rest]
    return command, keywords


def _with_values_attached(words: Sequence[str]) -> list[str]:
    """`--select -8:` as `--select=-8:`, since argparse would take the value for a flag."""
    attached: list[str] = []
    for word in words:
        if attached and attached[-1] in flags.MAY_START_WITH_A_MINUS and re.match(r"-\d", word):
            attached[-1] += f"={word}"
        else:
            attached.append(word)
    return attached


def build() -> argparse.ArgumentParser:
    program = _Parser(
        prog="streampca",
        description="Exact principal component analysis of arrays larger than RAM.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    program.add_argument("--version", action="version", version=f"streampca {__version__}")
    choices = program.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command, add_arguments, purpose in _COMMANDS:
        parser = choices.add_parser(command.__name__, help=purpose, description=f"{purpose.capitalize()}.")
        parser.set_defaults(parser=parser, command=command)
        add_arguments(parser)
    return program


def _fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help=_INPUT)
    flags.add_output(parser, "MODEL", "the model to write, a Zarr store; needed except in a dry run", required=False)
    flags.add_solving(parser, "10, or fewer if the data is smaller", "auto")
    add("--scores", metavar="OUT", help=f"also write the scores, to {_ARRAY}")
    add("--dry-run", action="store_true", help="print the plan and stop")
    add(
        "--checkpoint-every",
        type=float,
        metavar="SECONDS",
        help="save progress to MODEL.partial this often (default: 60); the same command run again resumes",
    )
    flags.add_settings(parser)
    flags.add_reading(parser)
    flags.add_resources(parser)


def _update(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("inputs", nargs="*", default=(), metavar="INPUT", help=f"{_INPUT} (default: the recorded patterns)")
    flags.add_solving(parser, "unchanged", "unchanged")
    add("--watch", dest="every", type=float, metavar="SECONDS", help="keep looking for new data this often")
    flags.add_reading(parser, remembered=True)
    flags.add_resources(parser)


def _merge(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="MODEL", help="models of different data, with the same settings")
    flags.add_output(parser, "OUT", "the model to write")
    flags.add_solving(parser, "as the first model's", "as the models'")
    flags.add_resources(parser)


def _apply(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=_INPUT)
    flags.add_output(parser, "OUT", _ARRAY)
    flags.add_reading(parser, remembered=True)
    flags.add_resources(parser)


def _reconstruct(parser: argparse.ArgumentParser) -> None:
    _apply(parser)
    flags.add_count(parser, "how many of the model's components to use (default: all)")


def _report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--scores", metavar="SCORES", help="scores from this model, to draw as well")
    flags.add_output(parser, "OUT", "an .html page, or one sheet as .png or .pdf")
    flags.add_resources(parser, passes=False)


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="MODEL_OR_SCORES", help="whichever has the spatial axes")
    flags.add_output(parser, "OUT", "a .nii.gz, .nii, .dscalar.nii, .pscalar.nii or .tif")
    flags.add_resources(parser, passes=False)


def _info(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=f"a model, scores, or an input: {_INPUT}")
    parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    flags.add_reading(parser)


def _demo(parser: argparse.ArgumentParser) -> None:
    flags.add_output(parser, "DIR", "the folder to write (default: streampca-demo)", required=False)
    flags.add_resources(parser)


_COMMANDS: Sequence[tuple[Command, Callable[[argparse.ArgumentParser], None], str]] = (
    (commands.fit, _fit, "fit a model to one or more inputs"),
    (commands.update, _update, "add unseen files, and time points appended to seen ones, to a model"),
    (commands.merge, _merge, "join models into one, as if fitted on all their data"),
    (commands.transform, _apply, "write the scores of inputs"),
    (commands.reconstruct, _reconstruct, "write inputs denoised: rebuilt from the components"),
    (commands.report, _report, "draw a model and its scores"),
    (commands.export, _export, "write spatial maps in the input's geometry, for an image viewer"),
    (commands.info, _info, "describe an input, a model or scores"),
    (commands.demo, _demo, "make a synthetic zebrafish-like recording and run the whole job on it"),
)
