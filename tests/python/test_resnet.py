"""The resnet example on a tiny made-up network, against NumPy, and that against transformers."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

SPECS = Path(__file__).resolve().parents[2] / "tools" / "examples" / "resnet" / "specs"
STEM, WIDTHS, DEPTHS, CLASSES = 16, [32, 32], [2, 1], 10
CONFIG = {
    "model_type": "resnet",
    "embedding_size": STEM,
    "hidden_sizes": WIDTHS,
    "depths": DEPTHS,
    "id2label": {str(i): f"class {i}" for i in range(CLASSES)},
}
FIRST = "resnet.embedder.embedder"
BLOCKS = [
    (f"resnet.encoder.stages.{stage}.layers.{i}", stage, i)
    for stage, depth in enumerate(DEPTHS)
    for i in range(depth)
]
IMAGES = np.random.default_rng(1).standard_normal((2, 3, 27, 36), np.float32)


def make_weights():
    filters, width = {FIRST: (STEM, 3, 7, 7)}, STEM
    for name, stage, i in BLOCKS:
        wide, narrow = WIDTHS[stage], WIDTHS[stage] // 4
        filters[f"{name}.layer.0"] = (narrow, width, 1, 1)
        filters[f"{name}.layer.1"] = (narrow, narrow, 3, 3)
        filters[f"{name}.layer.2"] = (wide, narrow, 1, 1)
        if i == 0:
            filters[f"{name}.shortcut"] = (wide, width, 1, 1)
        width = wide
    random = np.random.default_rng(0)
    weights = {
        "classifier.1.weight": random.normal(size=(CLASSES, width)) / width**0.5,
        "classifier.1.bias": random.normal(size=CLASSES),
    }
    for name, shape in filters.items():
        # Small variances, so that the norm's epsilon matters.
        taps = random.normal(size=shape) / np.prod(shape[1:]) ** 0.5
        weights |= {
            f"{name}.convolution.weight": taps / 100,
            f"{name}.normalization.weight": random.uniform(0.5, 1.5, shape[0]),
            f"{name}.normalization.bias": random.normal(size=shape[0]) / 4,
            f"{name}.normalization.running_mean": random.normal(size=shape[0]) / 400,
            f"{name}.normalization.running_var": random.uniform(0.5e-4, 2e-4, shape[0]),
        }
    return {name: values.astype(np.float32) for name, values in weights.items()}


WEIGHTS = make_weights()


def numpy_logits(downsample_in_first_stage=False):
    def windows(x, size, stride, fill):
        padded = np.pad(x, [(0, 0)] * 2 + [(size // 2,) * 2] * 2, constant_values=fill)
        return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]

    def layer(x, name, stride=1):
        weight = WEIGHTS[f"{name}.convolution.weight"]
        gain, bias, mean, variance = (
            WEIGHTS[f"{name}.normalization.{part}"].astype(np.float64)[:, None, None]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        y = np.einsum("nchwij,ocij->nohw", windows(x, weight.shape[2], stride, 0), weight)
        return (y - mean) / np.sqrt(variance + 1e-5) * gain + bias

    x = windows(layer(IMAGES.astype(np.float64), FIRST, 2).clip(0), 3, 2, -np.inf).max((4, 5))
    for name, stage, i in BLOCKS:
        stride = 2 if i == 0 and (stage > 0 or downsample_in_first_stage) else 1
        y = layer(layer(x, f"{name}.layer.0").clip(0), f"{name}.layer.1", stride).clip(0)
        skip = layer(x, f"{name}.shortcut", stride) if i == 0 else x
        x = (layer(y, f"{name}.layer.2") + skip).clip(0)
    return x.mean((2, 3)) @ WEIGHTS["classifier.1.weight"].T + WEIGHTS["classifier.1.bias"]


def write_model(folder, weights=WEIGHTS, **changes):
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.fixture
def resnet(tmp_path):
    """resnet(*words, **changes to the config): runs on `images`, and saves logits.npy."""

    def run(
        *words,
        program="KILN_RESNET_EXAMPLE",
        environment=(),
        images=IMAGES,
        stdout=subprocess.PIPE,
        **changes,
    ):
        write_model(tmp_path, **changes)
        np.save(tmp_path / "images.npy", images)
        command = [os.environ[program], "--specs", SPECS, "--logits", "logits.npy", *words]
        # The example leaves its memory to the end of the process.
        quiet = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"}
        return subprocess.run(
            [*command, ".", "images.npy"],
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            cwd=tmp_path,
            env=os.environ | quiet | dict(environment),
            check=False,
        )

    return run


def check_logits(done, folder, slack, **changes):
    assert done.returncode == 0, done.stderr
    logits = np.load(folder / "logits.npy")
    assert_allclose(logits, numpy_logits(**changes), 0, slack, equal_nan=False)
    assert done.stdout.splitlines() == [f"{best} class {best}" for best in logits.argmax(1)]


@pytest.mark.parametrize("downsample", [False, True])
@pytest.mark.parametrize(("dtype", "slack"), [("f32", 1e-5), ("f16", 0.01)])
def test_the_logits_follow_numpy(resnet, tmp_path, device, dtype, slack, downsample):
    changes = {"downsample_in_first_stage": downsample}
    done = resnet("--device", device, "--dtype", dtype, "--repeat", "1", **changes)
    check_logits(done, tmp_path, slack, **changes)
    assert "microseconds a pass" in done.stderr


def test_the_kernels_give_them_on_the_emulator(resnet, tmp_path):
    done = resnet("--dtype", "f16", program="KILN_RESNET_EMULATED")
    check_logits(done, tmp_path, 0.01)
    assert "emulator" in done.stderr


@pytest.mark.parametrize("downsample", [False, True])
def test_the_numpy_model_follows_transformers(torch, tmp_path, downsample):
    transformers = pytest.importorskip("transformers")
    write_model(tmp_path, downsample_in_first_stage=downsample)
    theirs = transformers.ResNetForImageClassification.from_pretrained(tmp_path)
    with torch.no_grad():
        logits = theirs(torch.from_numpy(IMAGES)).logits
    assert_allclose(logits, numpy_logits(downsample), 0, 1e-5)


def without_nvrtc(folder):
    return {"KILN_CACHE_DIR": str(folder / "kernels"), "KILN_NVRTC": str(folder / "absent")}


def test_a_cache_made_without_a_gpu_has_every_kernel(resnet, tmp_path):
    """The fake driver passes for an H100. It loads and launches kernels, and runs none."""
    fake_nvrtc = Path(os.environ["KILN_FAKE_NVRTC"])
    building = without_nvrtc(tmp_path) | {"KILN_NVRTC": str(fake_nvrtc), "FAKE_NVRTC_CUBINS": "1"}
    deployed = without_nvrtc(tmp_path) | {"LD_LIBRARY_PATH": str(fake_nvrtc.parent)}
    assert "kiln compile" in resnet("--dtype", "bf16", environment=deployed).stderr
    assert resnet("--dtype", "bf16", "--device", "sm_90", environment=building).returncode == 0
    done = resnet("--dtype", "bf16", environment=deployed)
    assert done.returncode == 0, done.stderr
    assert "kernels compiled: 0; fallbacks: 0" in done.stderr


@pytest.mark.gpu
def test_a_precompiled_cache_needs_no_compiler(resnet, tmp_path):
    command = [os.environ["KILN_CLI"], "compile", SPECS, "--dtype", "f16"]
    subprocess.run([*command, "--cache", tmp_path / "kernels"], check=True)
    check_logits(resnet("--dtype", "f16", environment=without_nvrtc(tmp_path)), tmp_path, 0.01)


MEAN, TAPS = f"{FIRST}.normalization.running_mean", f"{FIRST}.convolution.weight"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "regnet"}, 'want "resnet" for "model_type"'),
        ({"layer_type": "basic"}, 'want "bottleneck" for "layer_type"'),
        ({"hidden_act": "silu"}, 'want "relu" for "hidden_act"'),
        ({"downsample_in_bottleneck": True}, "downsample_in_bottleneck"),
        ({"depths": [2, 0]}, 'counts for "depths"'),
        ({"depths": [2, 2]}, "stages.1.layers.1.layer.0.convolution.weight"),
        ({"weights": WEIGHTS | {MEAN: WEIGHTS[MEAN][:3]}}, f"{MEAN} does not have the shape"),
        ({"weights": WEIGHTS | {TAPS: WEIGHTS[TAPS][..., :3].copy()}}, "a filter of 7 by 7"),
        ({"weights": WEIGHTS | {TAPS: WEIGHTS[TAPS].astype(np.int8)}}, f"{TAPS} is not f16"),
        ({"images": IMAGES[0]}, "[batch, channels, height, width]"),
        ({"images": IMAGES.astype(np.uint8)}, "want normalised pixels"),
        ({"images": IMAGES[:, :2]}, "channels"),
        ({"images": IMAGES * np.nan}, "the logits of image 0 are not numbers"),
    ],
)
def test_what_it_cannot_run_is_refused(resnet, changes, words):
    done = resnet("--device", "cpu", **changes)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr


def test_classes_that_cannot_be_written_are_a_failure(resnet):
    with open("/dev/full", "w") as full:
        done = resnet("--device", "cpu", stdout=full)
    assert done.returncode == 1
    assert "cannot write the output" in done.stderr
