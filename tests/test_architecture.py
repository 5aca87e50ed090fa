import ast
import re

from helpers import ROOT

PACKAGE = ROOT / "distributed" / "classpull"
LAYERS = [
    {"__main__"},
    {"cli"},
    {"workflows"},
    {"evaluation", "tuning"},
    {"estimators"},
    {"pipeline"},
    {"embedding", "passes"},
    {"engines"},
    {"io", "stages", "validation"},
    {"planning", "figures", "progress"},
    {"recipes", "model"},
    {"networks", "novelty", "advice"},
    {"teachers", "pairs"},
    {"features"},
    {"data"},
    {"config", "limits", "numerics"},
    {"errors", "openmp"},
]
MATHEMATICS = {
    "advice",
    "numerics",
    "features",
    "teachers",
    "networks",
    "pairs",
    "novelty",
    "model",
    "stages",
    "recipes",
}
HEIGHT = {name: -place for place, layer in enumerate(LAYERS) for name in layer}


def imports():
    """Each module's path below the package, with each name that it imports, wherever the statement is."""
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((own, (prefix + alias.name).split(".")) for alias in node.names)


def test_imports_run_one_way():
    ours = [(own, name[1]) for own, name in imports() if name[0] == "classpull" and name[1] != "__version__"]
    assert len(ours) > 100
    assert [(own, name) for own, name in ours if name != own[0] and HEIGHT[name] >= HEIGHT[own[0]]] == []


def test_only_the_ray_engine_imports_ray():
    assert {own[:2] for own, name in imports() if name[0] == "ray"} == {("engines", "ray")}


def test_the_mathematics_knows_no_files():
    used = {name[0] for own, name in imports() if own[0] in MATHEMATICS}
    assert "torch" in used and not used & {"os", "pathlib", "pyarrow", "safetensors"}


def test_no_private_name_of_torch_is_used():
    assert [path.name for path in PACKAGE.rglob("*.py") if re.search(r"torch[\w.]*\._[a-zA-Z]", path.read_text())] == []
