"""kiln run on files as NumPy and safetensors save and load them."""

import io
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors import deserialize
from safetensors.numpy import load_file, save_file

CUBE = np.arange(24).reshape(2, 3, 4)


@pytest.fixture
def copy(spec):
    """The path of a spec that copies x, which has the given dtype, to out."""

    def write(dtype):
        outputs = [{"name": "out", "expr": "x", "dtype": dtype}]
        return spec("copy", inputs=[{"name": "x", "dtype": dtype}], outputs=outputs)

    return write


@pytest.mark.parametrize(
    ("saved", "read"),
    [
        *[(name, name) for name in ["float16", "float32", "float64"]],
        *[(name, name) for name in ["uint8", "int32", "uint32", "int64"]],
        ("bool", "uint8"),
        ("int8", "int32"),
        ("int16", "int32"),
        ("uint16", "uint32"),
    ],
)
def test_every_dtype_crosses_between_the_formats(kiln, copy, saved, read):
    x = (CUBE - 5).astype(saved)
    np.save("x.npy", np.asfortranarray(x.astype(x.dtype.newbyteorder(">"))))
    kiln("run", copy(read), "x=x.npy", "-o", "out=out.safetensors")
    np.testing.assert_array_equal(load_file("out.safetensors")["out"], x.astype(read), strict=True)

    save_file({"only": x}, "x.safetensors", metadata={"format": "pt"})
    kiln("run", copy(read), "x=x.safetensors", "-o", "out=out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), x.astype(read), strict=True)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_npy_version(kiln, version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, CUBE.T * -1.0, version=(version, 0))
    assert kiln.values("abs", "x=x.npy") == CUBE.T.tolist()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 12])
def test_odd_shapes(kiln, device, shape):
    np.save("x.npy", np.full(shape, -2.0))
    kiln("run", "abs", "x=x.npy", "-o", "out=out.safetensors", device)
    assert load_file("out.safetensors")["out"].shape == shape
    kiln("run", "abs", "x=out.safetensors", "-o", "out=out.npy", device)
    np.testing.assert_array_equal(np.load("out.npy"), np.full(shape, 2.0), strict=True)


def test_bf16_stays_in_safetensors_and_widens_in_npy(kiln):
    kiln("run", "abs", "x=[1,-3.14159]", "--dtype", "bf16", "-o", "out=x.safetensors")
    [(_, tensor)] = deserialize(Path("x.safetensors").read_bytes())
    assert (tensor["dtype"], bytes(tensor["data"])) == ("BF16", b"\x80\x3f\x49\x40")
    report = kiln.json("run", "abs", "x=x.safetensors", "-o", "out=out.npy")
    assert report["outputs"]["out"]["dtype"] == "bf16"
    np.testing.assert_array_equal(np.load("out.npy"), np.float32([1, 3.140625]), strict=True)


def test_choosing_among_a_file_s_tensors(kiln):
    path = "run=1 at 12:30.safetensors"
    tensors = {"a": np.ones(1), "dense/kernel:0": np.full(1, 2.0), "odd": np.ones(1, np.uint64)}
    save_file(tensors, path)
    assert kiln.values("add", f"a={path}", f"b={path}:dense/kernel:0") == [3]
    assert f"choose one with x={path}:TENSOR" in kiln.refusal("run", "abs", f"x={path}")
    assert 'did you mean "dense/kernel:0"' in kiln.refusal("run", "abs", f"x={path}:dense/kernel")
    assert "no dtype for U64" in kiln.refusal("run", "abs", f"x={path}:odd")


def saved_bytes(save, *arrays):
    stream = io.BytesIO()
    for array in arrays:
        save(stream, array)
    return stream.getvalue()


UNUSABLE = {
    "complex": saved_bytes(np.save, np.ones(2, complex)),
    "Python objects": saved_bytes(np.save, np.array([{}, None])),
    "structured": saved_bytes(np.save, np.zeros(2, [("a", "f4"), ("b", "i2", (3,))])),
    "strings": saved_bytes(np.save, np.array(["one"])),
    "13 axes": saved_bytes(np.save, np.ones((1,) * 13)),
    "truncated": saved_bytes(np.save, np.ones(100))[:-1],
    "several arrays": saved_bytes(np.save, np.ones(2), np.ones(2)),
    ".npz": saved_bytes(np.savez, np.ones(2)),
    "not a .npy or safetensors file": saved_bytes(np.savetxt, np.ones(2)),
    "pickle": pickle.dumps(np.ones(2)),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 90868376\n",
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_input_names_the_operand_the_file_and_the_cause(kiln, cause):
    Path("bad").write_bytes(UNUSABLE[cause])
    message = kiln.refusal("run", "add", "a=1", "b=bad", "--device", "cpu")
    assert message.startswith("kiln: b: bad: ")
    assert cause in message


def test_a_missing_file_is_named_without_its_tensor(kiln):
    message = kiln.refusal("run", "abs", "x=absent.safetensors:weight")
    assert "cannot read absent.safetensors: No such file" in message


def test_works_in_a_pipeline(kiln):
    x = saved_bytes(np.save, -np.arange(50000.0))
    done = kiln("run", "abs", "x=/dev/fd/0", "-o", "out=/dev/fd/1", input=x, text=False)
    np.testing.assert_array_equal(np.load(io.BytesIO(done.stdout)), np.arange(50000.0))


def test_writes_to_a_redirected_stdout(kiln):
    with open("out.npy", "w+b") as file:
        kiln("run", "abs", "x=-1", "-o", "out=/dev/fd/1", stdout=file)
        assert np.load(file) == 1


def test_a_tensor_and_text_do_not_share_stdout(kiln):
    message = kiln.refusal("run", "abs", "x=1", "-o", "out=/dev/fd/1", "--json", status=2)
    assert "is standard output" in message


@pytest.mark.parametrize("path", ["absent/out.npy", ".", "absent/", "file/out.npy"])
def test_an_unwritable_output_is_found_before_the_inputs_are_read(kiln, path):
    Path("file").touch()
    message = kiln.refusal("run", "abs", "x=missing.npy", "-o", f"out={path}")
    assert f"cannot write {path}" in message
    assert "missing.npy" not in message


@pytest.mark.parametrize("place", ["same.npy", "same.safetensors:x"])
def test_two_outputs_cannot_take_one_place(kiln, spec, place):
    path = spec("two", outputs=[{"name": "p", "expr": "x"}, {"name": "q", "expr": "-x"}])
    files = ["-o", f"p={place}", "-o", f"q=./{place}"]
    assert "p and q both go to" in kiln.refusal("run", path, "x=1", *files, status=2)


def test_a_model_s_other_tensors_are_never_dropped(kiln):
    save_file({"weight": np.ones(2), "bias": np.ones(2)}, "model.safetensors")
    before = Path("model.safetensors").read_bytes()
    message = kiln.refusal("run", "abs", "x=1", "-o", "out=model.safetensors:weight")
    assert 'would drop its tensor "bias"' in message
    assert Path("model.safetensors").read_bytes() == before


def test_running_again_replaces_the_output(kiln):
    for value in (1, 2):
        kiln("run", "abs", f"x={value}", "-o", "out=out.safetensors:r\u00e9sultat")
    assert load_file("out.safetensors") == {"r\u00e9sultat": 2}


def test_the_readmes_command(kiln):
    readme = (Path(__file__).resolve().parents[2] / "README.md").read_text()
    Path("swiglu.json").write_text(re.search("```json\n(.*?)```", readme, re.DOTALL)[1])
    x, gate = np.float32([1, 2, 3]), np.float32([-1, 0, 2])
    np.save("x.npy", x)
    save_file({"gate": gate}, "model.safetensors")
    kiln(*re.search("^build/tools/cli/kiln (.*)", readme, re.MULTILINE)[1].split())
    np.testing.assert_allclose(np.load("out.npy"), x * gate / (1 + np.exp(-gate)), 1e-6)
