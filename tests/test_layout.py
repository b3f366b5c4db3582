import ast

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.once

ORDER = ["keras_densenet", "sort_of_clevr", "tuning", "apps"]


def imported_by(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}


@pytest.mark.parametrize("rank", range(len(ORDER)))
def test_imports_go_one_way(rank):
    imported = set().union(*map(imported_by, (ROOT / ORDER[rank]).rglob("*.py")))
    assert ORDER[rank] in imported and not imported & set(ORDER[rank + 1 :])


def test_one_subpackage_names_the_backends():
    package = ROOT / "keras_densenet"
    naming = [file for file in package.rglob("*.py") if imported_by(file) & {"tensorflow", "jax", "torch"}]
    assert {file.relative_to(package).parts[0] for file in naming} == {"kernels", "serving", "training"}
