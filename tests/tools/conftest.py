"""Runs the command that KILN_CLI names, in a scratch folder with a cache of its own."""

import json
import os
import subprocess
from pathlib import Path

import pytest


class Command:
    """Any GPU is hidden until a test asks for it, so that every machine gives one result."""

    def __init__(self, path, cache):
        self.path = path
        self.env = {**os.environ, "KILN_CACHE_DIR": str(cache), "CUDA_VISIBLE_DEVICES": ""}
        self.env.pop("KILN_CACHE_PATH", None)
        # A sanitizer's own status would otherwise pass for kiln's "failed".
        for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
            self.env[name] = self.env.get(name, "") + ":halt_on_error=1:exitcode=99"

    def show_gpu(self):
        del self.env["CUDA_VISIBLE_DEVICES"]
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            self.env["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]

    def __call__(self, *words, status=0, env=None, timeout=240, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        done = subprocess.run(
            [self.path, *map(str, words)],
            env={**self.env, **(env or {})},
            timeout=timeout,
            check=False,
            **options,
        )
        assert done.returncode == status, done.stderr
        return done

    def json(self, *words, **options):
        def refuse(constant):
            raise ValueError(f"{constant} is not JSON")

        return json.loads(self(*words, "--json", **options).stdout, parse_constant=refuse)

    def values(self, *words):
        """What `kiln run` gives for the output called out."""
        return self.json("run", *words)["outputs"]["out"]["values"]

    def refusal(self, *words, status=1, **options):
        """The message of a command that must fail and print no result."""
        done = self(*words, status=status, **options)
        assert done.stdout == ""
        return done.stderr


@pytest.fixture(scope="session")
def command_path():
    if "KILN_CLI" not in os.environ:
        pytest.exit("set KILN_CLI to the path of the kiln command", returncode=2)
    return Path(os.environ["KILN_CLI"]).resolve()


@pytest.fixture
def kiln(command_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(command_path, tmp_path / "cache")


@pytest.fixture
def fake_nvrtc(kiln):
    """Makes `kiln` compile in no time, to code that nothing can run."""
    if "KILN_FAKE_NVRTC" not in os.environ:
        pytest.skip("KILN_FAKE_NVRTC is not set; meson test sets it")
    kiln.env |= {"KILN_NVRTC": os.environ["KILN_FAKE_NVRTC"], "FAKE_NVRTC_CUBINS": "1"}


@pytest.fixture(scope="session")
def gpus(command_path, tmp_path_factory):
    command = Command(command_path, tmp_path_factory.mktemp("cache"))
    command.show_gpu()
    return command.json("info")["gpus"]


@pytest.fixture
def gpu(kiln, gpus):
    """Lets `kiln` see the GPU, and describes it."""
    if not gpus:
        pytest.skip("no GPU")
    kiln.show_gpu()
    return gpus[0]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """A --device option for each device."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return f"--device={request.param}"


@pytest.fixture
def spec(kiln):
    """Writes an elementwise spec, of one input x unless told otherwise, and returns its path."""

    def write(name, expr="x", **fields):
        path = Path(f"{name}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        defaults = {"inputs": [{"name": "x"}], "outputs": [{"name": "out", "expr": expr}]}
        content = {"kiln": 1, "family": "elementwise", **defaults, **fields}
        path.write_text(json.dumps(content, indent=2))
        return str(path)

    return write
