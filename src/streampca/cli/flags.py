"""The flags that commands share. Each is stored under its Python keyword, and is checked by the call that takes it."""

from argparse import ArgumentParser, BooleanOptionalAction
from contextlib import suppress

MAY_START_WITH_A_MINUS = ("--select", "--samples", "--features")


def count(text: str) -> int | float | str | None:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return None if text == "all" else text


def add_output(parser: ArgumentParser, name: str, meaning: str, required: bool = True) -> None:
    parser.add_argument("-o", "--output", dest="out", metavar=name, required=required, help=meaning)
    parser.add_argument("--force", dest="overwrite", action="store_true", help="replace an existing output")


def add_count(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument("-k", "--n-components", type=count, metavar="K", help=meaning)


def add_solving(parser: ArgumentParser, default_count: str, default_solver: str) -> None:
    add_count(parser, f"a count, a fraction of the variance, all, mle or gavish-donoho (default: {default_count})")
    parser.add_argument(
        "--solver", help=f"auto, covariance, gram, krylov, sketch or dask-svd (default: {default_solver})"
    )


def add_settings(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the analysis").add_argument
    add("--center", action=BooleanOptionalAction, help="subtract each feature's mean (default), or do a plain SVD")
    add("--standardize", action="store_true", help="scale each feature to unit variance")
    add("--whiten", action="store_true", help="scale each component's scores to unit variance")
    add("--ddof", type=int, metavar="N", help="variances are divided by the number of samples less N (default: 1)")
    add("--precision", help="auto (default) multiplies in float32 where the answer stays exact; float64 never does")


def add_resources(parser: ArgumentParser, passes: bool = True) -> None:
    """`passes` is whether the command makes passes over inputs."""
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


def add_reading(parser: ArgumentParser, remembered: bool = False) -> None:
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
