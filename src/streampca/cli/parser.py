"""The commands' arguments. Each is stored under its Python keyword, and is checked by the call that takes it."""

import io
import re
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any, NoReturn

from streampca.cli import commands
from streampca.errors import UsageError
from streampca.solvers import SOLVERS
from streampca.version import __version__

Command = Callable[..., None]

_INPUT = "a file, a Zarr store or its URL, or a quoted glob"
_MAY_START_WITH_A_MINUS = ("--select", "--samples", "--features")
_ARRAY = "a .zarr, .h5 or .npy"
_EXAMPLES = """\
examples:
  streampca fit day1.nwb -k 50 --memory 2GB -o pca.zarr --scores scores.zarr
  streampca report pca.zarr --scores scores.zarr -o report.html
  streampca update pca.zarr 'day*.nwb'

exit status: 0; 1 for a data or disk problem; 2 for a usage error"""


class _Parser(ArgumentParser):
    """A parser that raises `UsageError` where argparse would print and exit."""

    def __init__(self, **settings: Any) -> None:
        # A flag that is not given is left out, so that the Python call's default is the only one.
        super().__init__(**settings, argument_default=SUPPRESS, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def parse(words: Sequence[str]) -> tuple[Command, dict[str, Any]]:
    """Find the command that `words` ask for, and the keywords to call it with."""
    try:
        with redirect_stdout(io.StringIO()) as printed:
            given, rest = _build_parser().parse_known_args(_with_values_attached(words))
    except SystemExit:  # --help or --version, which are shown as any result is
        return lambda show: show(printed.getvalue()), {}
    keywords = vars(given)
    parser, command = keywords.pop("parser"), keywords.pop("command")
    if rest:  # argparse takes inputs from one place only, but they may stand on both sides of a flag
        if "inputs" not in keywords or any(word.startswith("-") for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        keywords["inputs"] = [*(keywords["inputs"] or ()), *rest]
    return command, keywords


def _with_values_attached(words: Sequence[str]) -> list[str]:
    """Rewrite `--select -8:` as `--select=-8:`, since argparse would take the value for a flag."""
    attached: list[str] = []
    for word in words:
        if attached and attached[-1] in _MAY_START_WITH_A_MINUS and re.match(r"-\d", word):
            attached[-1] += f"={word}"
        else:
            attached.append(word)
    return attached


def _build_parser() -> ArgumentParser:
    program = _Parser(
        prog="streampca",
        description="Exact principal component analysis of arrays larger than RAM.",
        epilog=_EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    program.add_argument("--version", action="version", version=f"streampca {__version__}")
    choices = program.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command, add_arguments, purpose in _COMMANDS:
        parser = choices.add_parser(command.__name__, help=purpose, description=f"{purpose.capitalize()}.")
        parser.set_defaults(parser=parser, command=command)
        add_arguments(parser)
    return program


def _fit_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help=_INPUT)
    _add_output(parser, "MODEL", "the model to write, a Zarr store; needed except in a dry run", required=False)
    _add_solving(parser, "10, or fewer if the data is smaller", "auto")
    add("--scores", metavar="OUT", help=f"also write the scores, to {_ARRAY}")
    add("--dry-run", action="store_true", help="print the plan and stop")
    add(
        "--checkpoint-every",
        type=float,
        metavar="SECONDS",
        help="save progress to MODEL.partial this often (default: 60); the same command run again resumes",
    )
    _add_settings(parser)
    _add_reading(parser)
    _add_resources(parser)


def _update_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("inputs", nargs="*", default=(), metavar="INPUT", help=f"{_INPUT} (default: the recorded patterns)")
    _add_solving(parser, "unchanged", "unchanged")
    add("--watch", dest="every", type=float, metavar="SECONDS", help="keep looking for new data this often")
    _add_reading(parser, remembered=True)
    _add_resources(parser)


def _merge_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="MODEL", help="models of different data, with the same settings")
    _add_output(parser, "OUT", "the model to write")
    _add_solving(parser, "as the first model's", "as the models'")
    _add_resources(parser)


def _transform_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=_INPUT)
    _add_output(parser, "OUT", _ARRAY)
    _add_reading(parser, remembered=True)
    _add_resources(parser)


def _reconstruct_arguments(parser: ArgumentParser) -> None:
    _transform_arguments(parser)
    _add_count(parser, "how many of the model's components to use (default: all)")


def _report_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--scores", metavar="SCORES", help="scores from this model, to draw as well")
    _add_output(parser, "OUT", "an .html page, or one sheet as .png or .pdf")
    _add_resources(parser, passes=False)


def _export_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="MODEL_OR_SCORES", help="whichever has the spatial axes")
    _add_output(parser, "OUT", "a .nii.gz, .nii, .dscalar.nii, .pscalar.nii or .tif")
    _add_resources(parser, passes=False)


def _info_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=f"a model, scores, or an input: {_INPUT}")
    parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    _add_reading(parser)


def _demo_arguments(parser: ArgumentParser) -> None:
    _add_output(parser, "DIR", "the folder to write (default: streampca-demo)", required=False)
    _add_resources(parser)


def _parse_count(text: str) -> int | float | str | None:
    """Read `-k` as a count, a fraction or a rule's name. `all` is None."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return None if text == "all" else text


def _add_output(parser: ArgumentParser, name: str, meaning: str, required: bool = True) -> None:
    parser.add_argument("-o", "--output", dest="out", metavar=name, required=required, help=meaning)
    parser.add_argument("--force", dest="overwrite", action="store_true", help="replace an existing output")


def _add_count(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument("-k", "--n-components", type=_parse_count, metavar="K", help=meaning)


def _add_solving(parser: ArgumentParser, default_count: str, default_solver: str) -> None:
    _add_count(parser, f"a count, a fraction of the variance, all, mle or gavish-donoho (default: {default_count})")
    parser.add_argument("--solver", help=f"one of auto, {', '.join(SOLVERS)} (default: {default_solver})")


def _add_settings(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the analysis").add_argument
    add("--center", action=BooleanOptionalAction, help="subtract each feature's mean (default), or do a plain SVD")
    add("--standardize", action="store_true", help="scale each feature to unit variance")
    add("--whiten", action="store_true", help="scale each component's scores to unit variance")
    add("--ddof", type=int, metavar="N", help="variances are divided by the number of samples less N (default: 1)")
    add("--precision", help="auto (default) multiplies in float32 where the answer stays exact; float64 never does")


def _add_resources(parser: ArgumentParser, passes: bool = True) -> None:
    """Add the flags for memory and cores; and those for a cluster and a bar, if the command makes `passes`."""
    add = parser.add_argument_group("resources").add_argument
    add(
        "--memory",
        metavar="SIZE",
        help="the most that this process may use, such as 2GB (default: half of what is free)",
    )
    add("--threads", type=int, metavar="N", help="the most cores to use (default: all)")
    if passes:
        add("--scheduler", dest="client", metavar="ADDRESS", help="run the passes on this Dask cluster")
        add("--progress", action=BooleanOptionalAction, help="show a bar (default: only on a terminal)")


def _add_reading(parser: ArgumentParser, remembered: bool = False) -> None:
    """Add the reading options. With `remembered`, they override those that a model was fitted with."""
    about = "In the order applied. In a FILE, {dir} and {stem} stand for each input's."
    if remembered:
        about += " The model remembers the options that it was fitted with; these override them."
    add = parser.add_argument_group("how input is read", about).add_argument
    add("--dataset", metavar="NAME", help="the array inside a file or group")
    add("--raw", metavar="TYPE:SHAPE", help="the input is headerless binary, such as int16:-1,385")
    add("--stack", action=BooleanOptionalAction, help="each file is one time point")
    add("--select", metavar="SLICES", help="NumPy-style slices, such as ':,0,8:-8,8:-8'")
    add("--time", metavar="AXIS", help="the axis that is time, by number or name (default: as the file says)")
    add("--samples", metavar="AXES", help="the axes that are samples, such as 0,1 (default: time)")
    add("--features", metavar="AXES", help="or the axes that are features, such as time")
    add("--mask", metavar="FILE", help="an array over the axes that are not time; true is kept")
    add("--missing", metavar="RULE", help="for NaN and fill values: error (default), drop-samples or mean")
    add("--unwritten", metavar="RULE", help="for time points that lack stored chunks: error (default), fill or skip")
    add("--detrend", type=int, metavar="ORDER", help="regress a polynomial out of each series in each run")
    add("--confounds", metavar="FILE", help="regress this table's columns out of each series in each run")
    add("--normalize", metavar="RULE", help="each series in each run: demean, zscore, dff or dff:DARK")
    add("--period", type=int, metavar="N", help="where time is the features: keep the mean cycle of N points")
    add("--bin", type=int, metavar="N", help="where time is the features: keep the mean of every N points")
    add("--feature-weights", metavar="FILE", help="an array that multiplies the features")


_COMMANDS: Sequence[tuple[Command, Callable[[ArgumentParser], None], str]] = (
    (commands.fit, _fit_arguments, "fit a model to one or more inputs"),
    (commands.update, _update_arguments, "add unseen files, and time points appended to seen ones, to a model"),
    (commands.merge, _merge_arguments, "join models into one, as if fitted on all their data"),
    (commands.transform, _transform_arguments, "write the scores of inputs"),
    (commands.reconstruct, _reconstruct_arguments, "write inputs denoised: rebuilt from the components"),
    (commands.report, _report_arguments, "draw a model and its scores"),
    (commands.export, _export_arguments, "write spatial maps in the input's geometry, for an image viewer"),
    (commands.info, _info_arguments, "describe an input, a model or scores"),
    (commands.demo, _demo_arguments, "make a synthetic zebrafish-like recording and run the whole job on it"),
)
