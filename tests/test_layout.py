"""The rules of docs/architecture.md."""

import ast
import re
from pathlib import Path

import pytest

import keras_densenet
import sort_of_clevr
import tuning
from tests.helpers import ROOT

pytestmark = pytest.mark.once

ORDER = ["keras_densenet", "sort_of_clevr", "tuning", "apps"]
FOLDERS = [
    "errors",
    "utils",
    "kernels",
    "layers",
    "data",
    "models",
    "training",
    "classifier",
    "questions",
    "serving",
    "applications",
]
SOURCES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text("utf-8"))
    for package in ORDER
    for path in (ROOT / package).rglob("*.py")
}


def imports(tree):
    nodes = list(ast.walk(tree))
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    return names | {f"{node.module}.{alias.name}" for node in froms for alias in node.names}


def importing(pattern):
    return {file for file, tree in SOURCES.items() if any(re.match(pattern, name) for name in imports(tree))}


@pytest.mark.parametrize("rank", range(len(ORDER)))
def test_imports_go_one_way_among_packages(rank):
    assert {file.partition("/")[0] for file in importing(rf"{ORDER[rank]}\b")} <= set(ORDER[rank:])


def test_imports_go_one_way_among_folders():
    def folder(file):
        return file.split("/")[1].removesuffix(".py")

    inside = {file for file in SOURCES if file.startswith("keras_densenet/") and folder(file) != "__init__"}
    assert set(map(folder, inside)) == set(FOLDERS)
    for rank, name in enumerate(FOLDERS):
        assert set(map(folder, importing(rf"keras_densenet\.{name}\b") & inside)) <= set(FOLDERS[rank:]), name


def test_only_kernels_devices_and_export_name_a_backend():
    naming = {file for file in importing(r"(tensorflow|jax|torch)\b") if file.startswith("keras_densenet")}
    naming.remove("keras_densenet/models/checkpoint_files.py")  # Only torch reads its own files.
    assert {file.split("/")[-2] for file in naming} == {"kernels", "devices", "serving"}


def test_only_training_uses_devices():
    for file, tree in SOURCES.items():
        used = [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute) and "devices" in ast.dump(node.value)
        ]
        assert file.startswith(("keras_densenet/training/", "apps/training.py")) or not used, file


def test_private_attributes_of_libraries_are_touched_in_one_module_each():
    import keras
    import keras_tuner

    classes = [keras.Model, keras.optimizers.Muon, keras.callbacks.Callback, keras_tuner.Tuner]
    classes += [keras_tuner.oracles.HyperbandOracle, keras_tuner.oracles.BayesianOptimizationOracle]
    inherited = {name for each in classes for name in dir(each) if re.fullmatch(r"_[a-z].*", name)}

    nodes = [node for tree in SOURCES.values() for node in ast.walk(tree)]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    assigned = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    ours |= {node.attr for node in assigned if ast.unparse(node.value) == "self"}

    def touches(node):
        if isinstance(node, ast.FunctionDef):
            return node.name in inherited and node.args.args[:1] and node.args.args[0].arg == "self"
        if isinstance(node, ast.Attribute) and re.match(r"_[a-z]", node.attr):
            public = node.attr in ("_replace", "_asdict", "_fields", "_exit", "_C")  # The last is torch's.
            return not public and (node.attr not in ours or node.attr in inherited)
        return False

    found = {file for file, tree in SOURCES.items() if any(map(touches, ast.walk(tree)))}
    found |= importing(r"keras(_tuner)?\.src|unittest")
    assert found == {"keras_densenet/utils/keras_internals.py", "tuning/oracles.py"}


def test_tuning_knows_sort_of_clevr_only_as_its_default_task():
    pattern = r"sort.of.clevr|relational|scene"
    naming = [
        path
        for path in (ROOT / "tuning").glob("*.py")
        if re.search(pattern, re.sub(r">>> .*", "", path.read_text()), re.I)
    ]
    assert [path.name for path in naming] == ["default_task.py"]


@pytest.mark.parametrize("package", [keras_densenet, keras_densenet.training, sort_of_clevr, tuning])
def test_no_module_takes_the_name_of_a_public_function(package):
    modules = {path.stem for path in Path(package.__file__).parent.rglob("*.py")}
    assert not modules & {name for name in package.__all__ if callable(getattr(package, name))}
