"""Every built-in probe has one shape, and uses the interface that outside probes get."""

import ast
import re
from pathlib import Path

from envaudit.audit import registry

CHECKOUT = Path(__file__).parents[2]
PARTS = {"__init__", "api", "facts", "rules", "canaries", "remedies", "coverage"}


def nodes(folder, kind):
    for path in (CHECKOUT / folder).rglob("*.py"):
        yield from ((path, node) for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind))


def test_probes_have_the_same_file_names():
    tops = {path.relative_to(CHECKOUT).parts[2] for path in CHECKOUT.glob("probes/*/**/*.py")}
    assert {name.removesuffix(".py") for name in tops} <= PARTS


def test_probes_import_only_public_names():
    modules = {node.module for _, node in nodes("probes", ast.ImportFrom) if not node.level}
    modules |= {alias.name for _, node in nodes("probes", ast.Import) for alias in node.names}
    engine = {name for name in modules if name.startswith("envaudit") and ".kernels." not in name}
    assert engine == {"envaudit", "envaudit.toolkit"}


def test_the_engine_names_probes_in_one_file():
    name = re.compile(rf"({'|'.join(registry.installed())})(\.(?!toml)[a-z-]+)?")
    # "cuda" is also the name of an ELF machine, "python" that of a kind of target, and "julia" a file's.
    homonyms = ("cuda", "python", "julia")
    texts = ((path, n.value) for path, n in nodes("envaudit", ast.Constant) if n.value not in homonyms)
    assert {path.name for path, text in texts if name.fullmatch(str(text))} == {"probe_names.py"}
