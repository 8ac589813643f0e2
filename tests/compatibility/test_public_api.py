import importlib
import inspect
import re
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

MODULES = [
    "",
    ".constraints",
    ".datasets",
    ".frank_wolfe",
    ".inspection",
    ".metrics",
    ".nn",
]
# Users receive these, and never construct them.
RESULTS = {"Metric", "DecisionReport"}


def public_callables():
    for suffix in MODULES:
        module = importlib.import_module(f"skordinal{suffix}")
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            if name not in RESULTS:
                yield path, item
            for method in dir(item) if inspect.isclass(item) else ():
                member = getattr(item, method)
                is_ours = str(getattr(member, "__module__", "")).startswith("skordinal")
                if (
                    is_ours
                    and callable(member)
                    and not re.match("_(?!_call__)", method)
                ):
                    yield f"{path}.{method}", member


def signature(item):
    full = inspect.signature(item)
    kept = [
        p.replace(annotation=p.empty)
        for p in full.parameters.values()
        if p.name != "self"
    ]
    return inspect.Signature(kept)


PUBLIC = dict(public_callables())


def test_signatures_are_the_released_ones():
    released = Path(__file__).with_name("signatures.txt").read_text().splitlines()
    assert [f"{path}{signature(item)}" for path, item in PUBLIC.items()] == released


@pytest.mark.parametrize("path", PUBLIC)
def test_docstring_lists_the_parameters_in_order(path):
    entries = NumpyDocString(inspect.getdoc(PUBLIC[path]))["Parameters"]
    documented = [
        name.strip(" *\\") for entry in entries for name in entry.name.split(",")
    ]
    assert documented == list(signature(PUBLIC[path]).parameters)
