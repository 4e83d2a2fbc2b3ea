import ast

LAYERS = [
    {"__main__"},
    {"cli", "__init__"},
    {"api", "estimator", "toolkit"},
    {"reports"},
    {"studies"},
    {"scores", "inference", "store"},
    {"models"},
    {"data"},
    {"files", "plugins", "progress", "backend", "tfp"},
    {"errors"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way(root):
    edges = {
        (path.relative_to(root).parts[1].removesuffix(".py"), name.split(".")[1])
        for path in (root / "ppl_compare").rglob("*.py")
        for name in imported(path)
        if name.startswith("ppl_compare.")
    }
    assert ("studies", "scores") in edges
    assert not {(a, b) for a, b in edges if a != b and DEPTH[a] >= DEPTH[b]}
