"""Every public class and function has a full numpydoc docstring, whose example runs."""

import doctest
import importlib
import inspect
import re

import pytest

import nearkin
import nearkin.dask

PUBLIC = {
    name: value
    for module in (nearkin, nearkin.dask)
    for name in module.__all__
    if not (inspect.isclass(value := getattr(module, name)) and issubclass(value, Exception))
}
CLASSES = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}


def own_members(kind):
    """Its public methods and properties, less those that scikit-learn supplies."""
    return {
        name: member
        for base in reversed(kind.__mro__)
        if base.__module__.startswith("nearkin")
        for name, member in vars(base).items()
        if not re.match(r"_|set_\w+_request", name)
    }


FUNCTIONS = {name: value for name, value in PUBLIC.items() if name not in CLASSES} | {
    f"{name}.{method}": inspect.unwrap(member)
    for name, kind in CLASSES.items()
    for method, member in own_members(kind).items()
    if inspect.isfunction(member)
}


def sections(documented):
    _, *parts = re.split(r"^(\w[\w ]*)\n-+\n", inspect.cleandoc(documented.__doc__), flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(section):
    """The type of each name that has both a type and a description."""
    return dict(re.findall(r"^\**(\w+) : (.+)\n {4}\S", section, re.M))


def assert_parameters(documented):
    parameters = dict(inspect.signature(documented).parameters)
    parameters.pop("self", None)
    types = entries(sections(documented).get("Parameters", ""))
    assert list(types) == list(parameters)
    for name, parameter in parameters.items():
        assert not re.fullmatch(r"(typing\.)?Any|.*_empty'>", str(parameter.annotation)), name
        default = types[name].partition(", default=")[2].replace('"', "'")
        has_default = parameter.default is not parameter.empty
        assert default == (repr(parameter.default) if has_default else ""), name


@pytest.mark.parametrize("name", CLASSES)
def test_classes(name):
    kind = CLASSES[name]
    found = sections(kind)
    assert {"Parameters", "Attributes", "References", "Examples"} <= set(found)
    assert_parameters(kind)
    properties = {n for n, member in own_members(kind).items() if isinstance(member, property)}
    attributes = set(entries(found["Attributes"]))
    assert attributes and properties <= attributes


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_and_methods(name):
    function = FUNCTIONS[name]
    assert_parameters(function)
    if inspect.signature(function).return_annotation is not None:
        assert re.match(r"\S.*\n {4}\S", sections(function).get("Returns", ""))


@pytest.mark.parametrize("name", [n for n in PUBLIC if n in CLASSES or ">>>" in PUBLIC[n].__doc__])
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for example in doctest.DocTestFinder().find(PUBLIC[name], globs={}):
        runner.run(example)
    assert runner.tries and not runner.failures


@pytest.mark.parametrize("name", ["nearkin.utils.errors", "nearkin.report.plots"])
def test_examples_in_modules_run(name):
    failed, tried = doctest.testmod(importlib.import_module(name))
    assert tried and not failed
