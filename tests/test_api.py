"""Every public name says what it takes and what it gives back, and shows how it is used."""

import doctest
import inspect
import re
import typing

import pytest

import pyneuralestimators as ne

PUBLIC = {
    f"{prefix}{name}": getattr(module, name)
    for prefix, module in {"": ne, "nn.": ne.nn, "models.": ne.models, "jl.": ne.jl}.items()
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
RECORDS = {"Assessment", "EMResult", "SpatialGraph", "models.Kriged", "models.LikelihoodFit"}
"""Results, which a user reads and never makes. Like warnings, they need only a description."""
SET_BY_TRAINING = {"fit", "calibration"}
"""Fields of an estimator that a user never passes."""


def section(docstring, title):
    """The indented text under a Google-style heading such as ``Args:``."""
    found = re.search(rf"^{title}:\n((?:    .*\n|\n)+)", docstring + "\n", re.MULTILINE)
    return found[1].rstrip() if found else ""


def argument_faults(thing, docstring):
    taken = set(inspect.signature(thing).parameters)
    documented = set(re.findall(r"^    \*{0,2}(\w+): +\S", section(docstring, "Args"), re.MULTILINE))
    for name in sorted(taken - documented - SET_BY_TRAINING):
        yield f"Args has no entry for {name}"
    for name in sorted(documented - taken):
        yield f"Args has an entry for {name}, which is not an argument"


def result_faults(function, docstring):
    signatures = [inspect.signature(one) for one in typing.get_overloads(function) or [function]]
    results = [signature.return_annotation for signature in signatures]
    if any(result in ("Any", typing.Any, inspect.Signature.empty) for result in results):
        yield "the type of the result is Any"
    if results not in (["None"], [None]) and not section(docstring, "Returns"):
        yield "there is no Returns"


def faults(thing, is_record=False):
    docstring = inspect.cleandoc(thing.__doc__ or "")  # Not getdoc, which would take that of a base class.
    if not docstring or docstring.startswith(f"{thing.__name__}("):  # A dataclass makes one from its signature.
        return ["there is no description"]
    if is_record or (inspect.isclass(thing) and issubclass(thing, Warning)):
        return []
    found = list(argument_faults(thing, docstring))
    if not inspect.isclass(thing):
        found += result_faults(thing, docstring)
    if not doctest.DocTestParser().get_examples(section(docstring, "Examples")):
        found.append("there is no doctest under Examples")
    return found


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_documented(name):
    found = faults(PUBLIC[name], name in RECORDS)
    assert not found, f"{name}: {'; '.join(found)}"


def test_each_kind_of_fault_is_found():
    def careless(a, b, **options) -> typing.Any:
        """A description.

        Args:
            a: The first. Its second line only looks like an entry for
                b: which it is not.
            c: No longer taken.
            **options: The rest.

        Examples:
            careless(1, 2)
        """

    assert faults(careless) == [
        "Args has no entry for b",
        "Args has an entry for c, which is not an argument",
        "the type of the result is Any",
        "there is no Returns",
        "there is no doctest under Examples",
    ]
