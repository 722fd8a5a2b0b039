"""The manual's examples and the notebooks run as written."""

import re
import shlex
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import pcca
from pcca.cli.parser import build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
LINK = re.compile(r"\]\((?!http)([^)#]+)")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    assert "pcca" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_commands_parse_and_links_resolve(page):
    for block in blocks(page, "sh"):
        for line in re.findall(r"^(?:\./dev )?pcca (.*)", block.replace("\\\n", " "), re.MULTILINE):
            assert build_parser().parse_args(shlex.split(line, comments=True)).command
    for target in LINK.findall(page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    members = [name for name in dir(pcca.Fit) if not name.startswith("_")]
    assert [name for name in [*pcca.__all__, *members] if f"`{name}" not in text] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda p: p.name)
def test_notebooks_are_stored_with_pictures_and_their_links_resolve(path):
    cells = nbformat.read(path, 4).cells
    outputs = [out for cell in cells for out in cell.get("outputs", [])]
    assert any("image/png" in out.get("data", {}) for out in outputs)
    # Tracebacks and warnings hold the paths of the machine that ran them.
    assert not [out for out in outputs if "traceback" in out or out.get("name") == "stderr"]
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    for target in LINK.findall(prose):
        assert (path.parent / target).exists(), target


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # Jupyter's own; the notebooks run in other processes
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda p: p.name)
def test_notebooks_run(path):
    notebook = nbformat.read(path, 4)
    client = NotebookClient(notebook, timeout=500, resources={"metadata": {"path": path.parent}})
    client.comm_open_handlers.clear()  # nbclient's replies to widgets now and then hang it
    client.execute()
