"""Each public name says what it takes and gives, with an example that runs."""

import doctest
import inspect
import re
from dataclasses import fields

import pytest

import mkscale
from mkscale.io.options import ReadOptions

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("name", mkscale.__all__)
def test_the_docstring_has_every_parameter_and_its_examples_run(name):
    public = getattr(mkscale, name)
    text = inspect.getdoc(public)
    sections = {"Parameters", "Examples", "Attributes" if inspect.isclass(public) else "Returns"}
    assert sections <= set(re.findall(r"(\w+)\n-{3,}\n", text.replace("Yields", "Returns")))
    described = ", ".join(re.findall(r"(?m)^([\w, ]+?)(?: :.*)?\n    \S", text)).split(", ")
    assert [one for one in inspect.signature(public).parameters if one not in described] == []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for examples in doctest.DocTestFinder().find(public, name, globs={}):
        runner.run(examples)
    assert runner.tries > 0
    assert runner.failures == 0


def test_python_takes_every_option_for_reading():
    options = {field.name for field in fields(ReadOptions) if field.metadata}
    assert set(inspect.signature(mkscale.read_structures).parameters) == {"source", *options}
