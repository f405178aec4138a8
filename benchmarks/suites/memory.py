"""Does the command line stay inside `--memory`, on data at least eight times as large?"""

from collections.abc import Iterable

from benchmarks.cases import Case
from benchmarks.contenders import commands
from benchmarks.data.recording import Recording
from benchmarks.suites.rows import command
from benchmarks.targets import all_exact, peak_under, within

K = 5
# Two files each, for `update` and `merge`.
TALL = Recording((8_200_000, 64), parts=(1, 1))
WIDE = Recording((2000, 512, 512), parts=(1, 1))
LARGER = Recording((16_400_000, 64))

COMMANDS = {
    "fit": (commands.fit, {}),
    "fit --scores": (commands.fit, {"scores": True}),
    "transform": (commands.transform, {}),
    "reconstruct": (commands.reconstruct, {"suffix": ".npy"}),
    "update": (commands.update, {}),
    "merge": (commands.merge, {}),
    "report": (commands.report, {}),
}
# The other commands only use a model's components, so a tall model and a wide one stand for every solver's.
SOLVING = ("fit", "update", "merge")
PLANS = [  # solver, data, budget in MB, commands
    ("covariance", TALL, 256, COMMANDS),
    ("gram", WIDE, 256, COMMANDS),
    ("krylov", Recording((8000, 65_536), parts=(1, 1)), 256, SOLVING),
    ("sketch", Recording((8000, 65_536), parts=(1, 1)), 256, SOLVING),
    ("dask-svd", TALL, 256, SOLVING),
    ("covariance", LARGER, 512, ("fit", "fit --scores")),
]
TENTH = "fit, a tenth of the samples"
FLAT = 1.2


def cases(scale: float) -> list[Case]:
    return [_case(solver, data.scaled(scale), budget, names) for solver, data, budget, names in PLANS]


def _case(solver: str, data: Recording, budget: int, names: Iterable[str]) -> Case:
    settings = {"k": K, "solver": solver, "flags": ("--memory", f"{budget}MB")}
    rows = [command(name, COMMANDS[name][0], data, **settings, **COMMANDS[name][1]) for name in names]
    targets = [peak_under(row.label, budget) for row in rows]
    rows.append(command(TENTH, commands.fit, data.tenth(), **settings))
    if solver == "gram":  # its matrix and its work grow as the square of the samples
        targets.append(within("fit", TENTH, 100))
    else:
        targets += [within("fit", TENTH, FLAT, "peak"), within("fit", TENTH, 10)]
    if solver != "sketch":
        targets.append(all_exact(rows))
    title = f"{data}; k = {K}, {data.nbytes / 1e6 / budget:.2g} times the budget"
    return Case(f"{solver}-{budget}MB", title, rows, targets, once=True)
