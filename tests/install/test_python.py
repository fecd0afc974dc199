"""pip install, which fetches its build requirements from the package index."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from conftest import FULL, QUICK, example, run


@pytest.fixture(scope="session", params=["git", "archive", "checkout"][: 1 + 2 * FULL])
def environment(request, repository, tmp_path_factory):
    """A virtual environment that has kiln, and borrows this one's NumPy."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    [site] = folder.glob("lib/*/site-packages")
    source = {
        "git": lambda: f"git+{repository.as_uri()}",
        "archive": lambda: request.getfixturevalue("archive"),
        "checkout": lambda: f"{repository}[cu13]",
    }[request.param]()
    settings = [f"--config-settings=setup-args={option}" for option in QUICK[:1]]
    run(folder / "bin/pip", "install", source, *settings)
    (site / "borrowed.pth").write_text(str(Path(np.__file__).parents[1]))
    return folder


def test_the_example_runs_on_the_packages_own_library(environment):
    code = example("README.md", "python") + "print(kiln._library.library_path())"
    printed, library = run(environment / "bin/python", "-c", code).splitlines()
    assert printed == "[0.    0.731 3.523]"
    assert Path(library).is_relative_to(environment.resolve())


def test_the_command_is_installed_too(environment):
    assert run(environment / "bin/kiln", "check", "swiglu.json") == "swiglu.json: ok\n"
    version = run(environment / "bin/pip", "show", "kiln").splitlines()[1].split()[1]
    assert run(environment / "bin/python", "-m", "kiln", "--version") == f"kiln {version}\n"


def test_the_nvrtc_of_nvidias_wheels_is_found(environment):
    """Where pip has not installed one, a link to the usual one stands in its place."""
    [site] = environment.glob("lib/*/site-packages")
    if not (site / "nvidia").exists():
        usual = json.loads(run(environment / "bin/kiln", "info", "--json"))["nvrtc"]["path"]
        if not usual:
            pytest.skip("there is no NVRTC to link to")
        (site / "nvidia/cu13").mkdir(parents=True)
        (site / "nvidia/cu13/lib").symlink_to(Path(usual).parent)
    found = json.loads(run(environment / "bin/kiln", "info", "--json"))["nvrtc"]
    assert found["problem"] is None
    assert Path(os.path.normpath(found["path"])).is_relative_to(site / "nvidia")
