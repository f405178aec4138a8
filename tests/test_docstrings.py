"""Every public name is documented, and the examples in the docstrings run."""

import doctest
import inspect
import re

import pytest

import streampca
import streampca.plot
import streampca.sklearn
from streampca.jobs.update import Update
from streampca.planning.planner import Plan


def members(owner):
    return [value for name, value in vars(owner).items() if name[0] != "_" and not isinstance(value, classmethod)]


FACES = [getattr(streampca, name) for name in streampca.__all__ if not name.endswith(("Error", "__"))]
PLOTS = [each for each in members(streampca.plot) if getattr(each, "__module__", "") == "streampca.plot"]
METHODS = [*filter(inspect.isfunction, members(streampca.PCA))]
DOCUMENTED = [*FACES, *PLOTS, *METHODS, streampca.Source.to_dask, streampca.sklearn.PCA, Plan]


def name(thing):
    return f"{thing.__module__}.{thing.__qualname__}"


@pytest.mark.parametrize("thing", DOCUMENTED, ids=name)
def test_the_example_runs(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(thing.__doc__, {}, name(thing), None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("thing", [each for each in DOCUMENTED if each not in (Plan, streampca.Source)], ids=name)
def test_each_parameter_is_described(thing):
    section = inspect.getdoc(thing).partition("Parameters\n---")[2]
    described = {word for line in section.splitlines() if line[:1] != " " for word in re.findall(r"\w+", line)}
    assert set(inspect.signature(thing).parameters) - {"self"} <= described


def test_each_attribute_is_described():
    properties = [each for each in members(streampca.PCA) if isinstance(each, property)]
    assert all(each.__doc__ for each in properties)
    results = [each.fget.__name__ for each in properties if each.fget.__name__.endswith("_")]
    assert [each for each in results if each not in streampca.PCA.__doc__] == []
    assert all(field in Update.__doc__ for field in Update.__annotations__)
