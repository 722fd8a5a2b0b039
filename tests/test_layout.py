"""Imports run one way, and the default fit does without JAX."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = {"pcca": "src/pcca", "pcca.models": "models", "pcca.inference": "inference"}
PATHS = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]): path
    for package, folder in FOLDERS.items()
    for path in (ROOT / folder).rglob("*.py")
}
MODULES = {name.removesuffix(".__init__") for name in PATHS}


def imported(name, source):
    """The modules that any statement of a file imports, however deeply it is nested."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            package = name.split(".")[: -node.level] if node.level else []
            base = ".".join([*package, *filter(None, [node.module])])
            found |= {m if (m := f"{base}.{a.name}") in MODULES else base for a in node.names}
    return found


IMPORTS = {
    name.removesuffix(".__init__"): imported(name, path.read_text("utf-8"))
    for name, path in PATHS.items()
}


def within(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def test_every_form_of_import_is_seen():
    source = """
import pandas.api as api
from . import tables
if TYPE_CHECKING:
    from pcca.fitted import Fit
def later():
    from pcca import archive, fit
    from ..inputs.join import join
"""
    own = {"pcca.results.tables", "pcca.fitted", "pcca.archive", "pcca", "pcca.inputs.join"}
    assert imported("pcca.results.storage", source) == {"pandas.api", *own}
    assert {"pcca.models.priors", "pcca.inference.data.digest", "pcca.cli"} < MODULES


def test_there_is_no_cycle():
    """Importing a module also runs the packages above it, unless it is one's own."""
    graph = {}
    for module, targets in IMPORTS.items():
        above = {p for p in MODULES for t in targets if within(t, p) and not within(module, p)}
        graph[module] = (targets & MODULES) | above
    TopologicalSorter(graph | {"pcca": set()}).prepare()  # the public names load on first use


@pytest.mark.parametrize(
    ("package", "allowed"),
    [("pcca.models", ["pcca.models"]), ("pcca.inference", ["pcca.inference", "pcca.models"])],
)
def test_lower_layers_know_nothing_of_higher_ones_or_of_pandas(package, allowed):
    edges = [(a, b) for a in IMPORTS if within(a, package) for b in IMPORTS[a]]
    assert any(within(b, package) for _, b in edges)
    assert [
        (a, b) for a, b in edges if within(b, "pcca", "pandas") and not within(b, *allowed)
    ] == []


def test_only_storage_uses_the_old_arithmetic():
    users = [module for module, targets in IMPORTS.items() if "pcca.results.format_1" in targets]
    assert users == ["pcca.results.storage"]


FIT = """
import pcca
views, x = pcca.penguins()
if {gaps}:
    views["bill"].iloc[::7, 0] = None
fit = pcca.fit(views, x)
assert (fit.settings["missing_cells"] > 20) == {gaps}
fit.summary(), fit.report("report.html"), fit.save("fit.nc"), pcca.load("fit.nc").summary()
"""
COMMAND = "from pcca.cli import main; assert main(['fit', '--example', '--out', '.']) == 0"


@pytest.mark.parametrize(
    "code", [FIT.format(gaps=False), FIT.format(gaps=True), COMMAND], ids=["fit", "gaps", "command"]
)
def test_the_default_never_imports_jax(code, tmp_path):
    code += "\nimport sys; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    modules = set(run.stdout.splitlines()[-1].split())
    assert {"numpy", "jax", "jaxlib", "numpyro"} & modules == {"numpy"}
    assert {"report.html", "fit.nc"} <= {path.name for path in tmp_path.iterdir()}
