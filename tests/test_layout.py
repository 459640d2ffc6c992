"""The layout of the package: which way imports point, and which code may know what."""

import ast
import graphlib
from pathlib import Path

import pyneuralestimators as ne
from pyneuralestimators.data.encodings import Encoding
from pyneuralestimators.estimators.base import kinds

PACKAGE = Path(ne.__file__).parent
LEVELS = [
    {"checks", "seeds", "progress"},
    {"data", "nn"},
    {"engines", "models"},
    {"estimators"},
    {"evaluation", "io"},
    {"inference", "interop"},
    {"assessment", "training"},
    {"plots", "jl", "cli", "__main__"},
]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts}
FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}
TREES = {module: ast.parse(path.read_text(encoding="utf-8")) for module, path in FILES.items()}


def imports(module):
    """Those inside functions and for type checkers too."""
    folder, found = FILES[module].relative_to(PACKAGE).parts[:-1], set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = [*folder[: len(folder) - node.level + 1], *filter(None, [node.module])]
            for alias in node.names:
                name = ".".join([*base, alias.name])
                found.add(name if name in FILES else ".".join(base))
    return found & FILES.keys()


IMPORTS = {module: imports(module) for module in FILES}


def part(module):
    return module.split(".")[0]


def test_imports_point_one_way():
    assert sum(map(len, IMPORTS.values())) > 300
    for module, others in IMPORTS.items():
        for other in others:
            assert LEVEL[part(other)] <= LEVEL[part(module)], f"{module} imports {other}"
            if part(module) == "models":
                assert part(other) in ("models", "data", "checks"), f"{module} imports {other}"
            if other.startswith(("engines.julia", "engines.torch", "engines.numpy")):
                assert part(module) in ("engines", "interop", "jl", "cli"), f"{module} imports {other}"


def test_there_is_no_cycle_among_modules_or_among_folders():
    folders = {}
    for module, others in IMPORTS.items():
        folders.setdefault(part(module), set()).update({part(other) for other in others} - {part(module)})
    for graph in (IMPORTS, folders):
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def types_tested(module):
    calls = (node for node in ast.walk(TREES[module]) if isinstance(node, ast.Call))
    tests = (call.args[1] for call in calls if getattr(call.func, "id", None) == "isinstance")
    return {getattr(node, "id", getattr(node, "attr", None)) for test in tests for node in ast.walk(test)}


def test_callers_ask_and_never_test_for_a_kind_an_encoding_or_a_library():
    ours = {kind.__name__ for kind in [*kinds(), *Encoding.__subclasses__(), ne.Ensemble, ne.nn.cnn, ne.nn.mlp]}
    libraries = {"DataArray", "Dataset", "Series", "Tensor", "Array"}
    for module in FILES:
        assert not types_tested(module) & {*ours, "JuliaNetwork", *libraries}, module
