"""The modules that predict.py joins must fit into one namespace."""

import ast
import collections
from pathlib import Path

import omada_jax
from omada_jax.bundle import standalone


def test_the_modules_import_only_earlier_ones_and_under_their_own_names():
    earlier = {"omada_jax._moved"}
    for name in standalone.MODULES:
        source = Path(omada_jax.__file__).with_name("errors.py").parent / f"{name}.py"
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom) and "omada_jax" in ast.unparse(node):
                assert node.module in earlier, (name, ast.unparse(node))
                assert all(alias.asname in (None, alias.name) for alias in node.names)
        earlier.add("omada_jax." + name.replace("/", "."))


def test_no_name_has_two_meanings():
    meanings = collections.defaultdict(set)
    for node in ast.parse(standalone.script()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            meanings[node.name].add(ast.unparse(node))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                meanings[alias.asname or alias.name].add(getattr(node, "module", alias.name))
        elif isinstance(node, ast.Assign):
            for target in ast.walk(node.targets[0]):
                if isinstance(target, ast.Name):
                    meanings[target.id].add(ast.unparse(node))
    assert len(meanings) > 100
    assert {name: found for name, found in meanings.items() if len(found) > 1} == {}
