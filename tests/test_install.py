"""The package as others install it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = ROOT / ".tools" / "bin" / "uv"


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installs_beside_a_users_own_models_module(tmp_path, route):
    source, work = tmp_path / "source", tmp_path / "work"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    if route == "wheel":
        run(UV, "build", "--wheel", cwd=source)
        (target,) = (source / "dist").glob("*.whl")
    else:
        author = ["-c", "user.name=pcca", "-c", "user.email=pcca@example.org"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
            run("git", *step, cwd=source)
        target = f"git+{source.as_uri()}"
    work.mkdir()
    for name in ("models.py", "inference.py"):
        (work / name).write_text("raise SystemExit('the wrong module')")
    run(UV, "venv", "--python", sys.executable, "env", cwd=work)
    run(UV, "pip", "install", "--python", "env/bin/python", target, cwd=work)
    output = run("env/bin/python", "-m", "pcca", "fit", "--example", "--out", "out", cwd=work)
    assert "share 1 dimension" in output
    assert "fit" in run("env/bin/pcca", "--help", cwd=work)
    assert not list(work.glob("env/lib/*/site-packages/models"))


@pytest.mark.slow
def test_a_cached_run_prints_no_compiler_noise(tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    env |= {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pcca", "fit", "--example", "--quiet", "--method=svi"]
    for _ in range(2):
        result = subprocess.run([*command, "--n-components=1"], env=env, capture_output=True)
        assert (result.returncode, result.stderr) == (0, b"")
        assert list(tmp_path.iterdir())
