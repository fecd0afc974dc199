"""Copies of the working tree, as a git repository and as a release archive. tools/test --install
runs these tests."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FULL = bool(os.environ.get("KILN_TEST_FULL"))
CUDA_OPTIONS = os.environ.get("KILN_TEST_MESON_OPTIONS", "").splitlines()
QUICK = [] if FULL else ["-Doptimization=0", "-Ddebug=false"]
UNSET = ("KILN_LIBRARY", "KILN_CACHE_PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "PYTHONPATH")


def run(*command, cwd=None, **variables):
    """Gives what it prints. Nothing in its environment leads to the checkout's build."""
    env = {name: value for name, value in os.environ.items() if name not in UNSET}
    env |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def example(page, language):
    """The page's first block of code in that language."""
    return re.search(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "cache"))
    Path("swiglu.json").write_text(example("README.md", "json"))
    Path("example.c").write_text(example("README.md", "c"))


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    files = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in files.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", "-A", cwd=folder)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run("git", *author, "commit", "--no-gpg-sign", "-m", "All", cwd=folder)
    return folder


@pytest.fixture(scope="session")
def archive(repository, tmp_path_factory):
    build = tmp_path_factory.mktemp("dist")
    run("meson", "setup", build, repository, "-Dtests=disabled", *CUDA_OPTIONS)
    run("meson", "dist", "-C", build, "--no-tests", "--formats", "gztar")
    [made] = build.glob("meson-dist/kiln-*.tar.gz")
    return made
