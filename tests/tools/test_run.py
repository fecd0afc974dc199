"""kiln run: operands, dtypes, devices and what it prints."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

RANDOM = np.random.default_rng(0)


def test_broadcasts_files(kiln, device):
    a = RANDOM.standard_normal((37, 129), dtype=np.float32)
    b = RANDOM.standard_normal(129, dtype=np.float32)
    np.save("a.npy", a)
    np.save("b.npy", b)
    done = kiln("run", "add", "a=a.npy", "b=b.npy", "-o", "out=out.npy", device)
    assert (done.stdout, done.stderr) == ("", "")
    np.testing.assert_array_equal(np.load("out.npy"), a + b, strict=True)


def test_says_when_it_falls_back_to_the_cpu(kiln):
    done = kiln("run", "add", "a=1", "b=2")
    assert done.stdout == "out: f32 []\n3.0\n"
    assert "no GPU, so using the CPU device" in done.stderr


def test_never_falls_back_from_a_named_device(kiln):
    assert "CPU device" not in kiln.refusal("run", "add", "a=1", "b=2", "--device", "cuda")


def test_scalars_defaults_and_a_mask(kiln, spec, device):
    path = spec(
        "masked_scale",
        "where(mask, 0, x * factor)",
        inputs=[{"name": "x"}, {"name": "mask", "dtype": "u8"}],
        scalars=[{"name": "factor", "default": 2}],
    )
    np.save("mask.npy", np.array([True, False]))
    assert kiln.values(path, "x=[1,3]", "mask=mask.npy", device) == [0, 6]
    assert kiln.values(path, "x=[1,3]", "mask=[false, true]", "factor=-1e1", device) == [-10, 0]


def test_embedding_is_bit_for_bit(kiln, device):
    table = RANDOM.integers(0, 1 << 16, (300, 48), dtype=np.uint16).view(np.float16)
    save_file({"words.weight": table, "other": np.zeros(3)}, "model.safetensors")
    ids = np.array([[101, 0, 299], [7, 7, 102]])
    np.save("ids.npy", ids)
    for given in ("ids.npy", json.dumps(ids.tolist())):
        inputs = ["table=model.safetensors:words.weight", f"ids={given}"]
        kiln("run", "embedding", *inputs, "-o", "out=out.npy", device)
        out = np.load("out.npy")
        assert (out.dtype, out.shape) == (np.float16, (2, 3, 48))
        assert out.tobytes() == table[ids].tobytes()


@pytest.mark.parametrize("bad", [-2, 3])
def test_a_bad_id_fails_and_writes_nothing(kiln, device, bad):
    call = ["embedding", "table=[[1],[2],[3]]", f"ids=[1,{bad}]", device]
    assert str(bad) in kiln.refusal("run", *call, "-o", "out=out.npy")
    assert not Path("out.npy").exists()
    assert kiln.values(*call, "--set", "out_of_range=zero") == [[2], [0]]


def test_scatter_rows_leaves_the_input_file_alone(kiln, device):
    table = np.arange(8, dtype=np.float32).reshape(4, 2)
    np.save("table.npy", table)
    before = Path("table.npy").read_bytes()
    call = ["run", "scatter_rows", "table=table.npy", "ids=[3,0]", "x=[[-1,-2],[-3,-4]]", device]
    table[[3, 0]] = [[-1, -2], [-3, -4]]

    assert kiln.json(*call)["outputs"]["table"]["values"] == table.tolist()
    kiln(*call, "-o", "table=new.npy")
    np.testing.assert_array_equal(np.load("new.npy"), table, strict=True)
    assert Path("table.npy").read_bytes() == before

    kiln(*call, "-o", "table=table.npy")
    np.testing.assert_array_equal(np.load("table.npy"), table, strict=True)


def test_each_output_is_written_or_printed(kiln, spec, device):
    outputs = [
        {"name": "twice", "expr": "2 * x"},
        {"name": "big", "expr": "x > 1", "dtype": "u8"},
        {"name": "less", "expr": "x - 1"},
    ]
    files = ["-o", "big=both.safetensors", "-o", "twice=./both.safetensors:layer.0"]
    report = kiln.json("run", spec("three", outputs=outputs), "x=[1,2]", *files, device)
    assert report["outputs"] == {
        "twice": {"dtype": "f32", "shape": [2], "file": "./both.safetensors", "tensor": "layer.0"},
        "big": {"dtype": "u8", "shape": [2], "file": "both.safetensors", "tensor": "big"},
        "less": {"dtype": "f32", "shape": [2], "values": [0, 1]},
    }
    saved = {name: array.tolist() for name, array in load_file("both.safetensors").items()}
    assert saved == {"layer.0": [2, 4], "big": [0, 1]}


def test_an_op_with_no_tensor_inputs_takes_a_shape(kiln, spec, device):
    outputs = [{"name": "out", "expr": "value"}, {"name": "negated", "expr": "-value"}]
    path = spec("fill", inputs=[], scalars=[{"name": "value"}], outputs=outputs)
    assert "--shape out=4x8" in kiln.refusal("run", path, "value=7", device, status=2)
    report = kiln.json("run", path, "value=7", "--shape", "out=2x1", "--dtype", "f16", device)
    assert report["outputs"]["out"] == {"dtype": "f16", "shape": [2, 1], "values": [[7], [7]]}
    assert report["outputs"]["negated"]["values"] == [[-7], [-7]]


@pytest.mark.parametrize(
    ("words", "output", "dtype"),
    [
        ("cast x=0.1 --shape out=2", "out", "f32"),
        ("div a=1 b=2 --dtype i32 --shape out=2", "out", "f32"),
        ("softmax x=[[1,1]] --dtype f64 --shape lse=1", "lse", "f64"),
    ],
)
def test_shape_does_not_change_an_outputs_dtype(kiln, words, output, dtype):
    assert kiln.json("run", *words.split())["outputs"][output]["dtype"] == dtype


def test_dtype_reaches_an_output_when_no_input_has_it(kiln, spec, device):
    path = spec("widen", "x / 2", inputs=[{"name": "x", "dtype": "u8"}])
    report = kiln.json("run", path, "x=[3]", "--dtype", "f64", device)
    assert report["outputs"]["out"] == {"dtype": "f64", "shape": [1], "values": [1.5]}


def test_typed_integers_are_exact(kiln, spec, device):
    path = spec(
        "advance",
        inputs=[{"name": "x", "dtype": "i64"}],
        outputs=[{"name": "out", "expr": "x + 1", "dtype": "i64"}],
    )
    assert kiln.values(path, f"x=[{2**62 + 1}, -1e3]", device) == [2**62 + 2, -999]
    typed = f"x=[{2**53 + 1}.0, 9.007199254740993e15, {-(2**63)}, {2**63 - 2}.0, true]"
    assert kiln.values(path, typed, device) == [2**53 + 2, 2**53 + 2, 1 - 2**63, 2**63 - 1, 2]


def test_differing_dtypes_are_converted_only_when_asked(kiln):
    np.save("a.npy", np.array([0.1, 70000]))
    np.save("b.npy", np.ones(2, np.float32))
    call = ["run", "mul", "a=a.npy", "b=b.npy", "-o", "out=out.npy"]
    message = kiln.refusal(*call)
    assert "a is f64 and b is f32" in message
    assert "--dtype" in message
    kiln(*call, "--dtype", "half")
    np.testing.assert_array_equal(np.load("out.npy"), np.float16([0.1, np.inf]), strict=True)


def test_integers_for_a_floating_input_need_a_dtype(kiln):
    np.save("x.npy", np.arange(3) ** 2)
    assert "x is i64, which sqrt does not take; pass --dtype" in kiln.refusal(
        "run", "sqrt", "x=x.npy"
    )
    assert kiln.values("sqrt", "x=x.npy", "--dtype", "f32") == [0, 1, 2]


def test_an_integer_call_keeps_every_digit(kiln):
    np.save("x.npy", np.int8([100, 100, 100]))
    assert kiln.json("run", "sum", "x=x.npy")["outputs"]["out"]["dtype"] == "i64"
    assert kiln.values("add", "a=x.npy", "b=[1, 2, 3]") == [101, 102, 103]
    assert kiln.values("abs", f"x=[{-(2**60) - 1}]", "--dtype", "i64") == [2**60 + 1]
    assert "do not fit" in kiln.refusal("run", "add", "a=x.npy", "b=300")


def test_a_spec_s_own_dtypes_bound_the_call(kiln, spec):
    call = ["run", spec("halves", dtypes=["f16"]), "x=1"]
    assert kiln.json(*call)["outputs"]["out"]["dtype"] == "f16"
    assert "--dtype f32: halves takes only f16" in kiln.refusal(*call, "--dtype", "f32")


def test_an_op_with_no_use_for_a_dtype_ignores_it(kiln):
    assert kiln.values("all_bool", "x=[[1,1],[1,0]]", "--set=axes=[1]", "--dtype=f16") == [1, 0]


def test_a_typed_number_takes_the_dtype_of_the_files(kiln):
    np.save("a.npy", np.array([0.2]))
    assert kiln.values("add", "a=a.npy", "b=0.1") == [0.2 + 0.1]


def test_an_integer_input_is_converted_only_when_every_value_fits(kiln):
    call = ["masked_fill", "x=[1,2]", "value=9", "mask=mask.npy"]
    np.save("mask.npy", np.array([0, 255]))
    assert kiln.values(*call) == [1, 9]
    np.save("mask.npy", np.array([0, -1]))
    assert "do not fit" in kiln.refusal("run", *call)
    np.save("mask.npy", np.array([0, 0.5]))
    assert "mask is f64" in kiln.refusal("run", *call)


def test_an_input_with_its_own_floating_dtype_is_converted_with_a_notice(kiln, spec):
    np.save("x.npy", np.array([0.1]))
    done = kiln("run", spec("narrow", inputs=[{"name": "x", "dtype": "f16"}]), "x=x.npy")
    assert "converting x from f64 to f16" in done.stderr
    assert done.stdout == "out: f32 [1]\n[0.099975586]\n"


def test_shapes_that_clash_are_named(kiln):
    message = kiln.refusal("run", "add", "a=[1,2]", "b=[1,2,3]")
    assert "[2]" in message
    assert "[3]" in message


@pytest.mark.parametrize(
    ("x", "printed"),
    [
        ("[]", "out: f32 [0]\n[]\n"),
        ("[0.1,1e-5,100]", "out: f32 [3]\n[  0.1, 1e-05, 100.0]\n"),
        ("[[inf,nan],[-0,-inf]]", "out: f32 [2, 2]\n[[ inf,  nan],\n [-0.0, -inf]]\n"),
        ("[[[1]],[[2]]]", "out: f32 [2, 1, 1]\n[[[1.0]],\n\n [[2.0]]]\n"),
    ],
)
def test_prints_nested_lists(kiln, spec, x, printed):
    assert kiln("run", spec("copy"), f"x={x}").stdout == printed


def test_a_large_output_is_elided_but_not_in_json(kiln):
    x = np.arange(1200, dtype=np.float32).reshape(40, 30)
    np.save("x.npy", x)
    lines = kiln("run", "abs", "x=x.npy").stdout.splitlines()
    assert len(lines) == 8
    assert lines[4] == " ...,"
    assert lines[7] == " [1170.0, 1171.0, 1172.0, ..., 1197.0, 1198.0, 1199.0]]"
    assert kiln.values("abs", "x=x.npy") == x.tolist()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_printed_digits_read_back_exactly(kiln, spec, dtype):
    x = np.frombuffer(RANDOM.bytes(900 * np.dtype(dtype).itemsize), dtype)
    x = np.append(x[np.isfinite(x)], [np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal])
    np.save("x.npy", x)
    printed = kiln("run", spec("copy"), "x=x.npy").stdout.split("\n", 1)[1]
    assert max(map(len, printed.splitlines())) <= 100
    assert np.array(json.loads(printed), dtype).tobytes() == x.tobytes()


@pytest.mark.parametrize(
    ("shape", "values"),
    [((2, 0), [[], []]), ((1, 2, 0, 3), [[[], []]]), ((0, 2), []), ((1 << 40, 0), [])],
)
def test_json_nests_an_empty_tensor_as_its_shape_says(kiln, shape, values):
    np.save("x.npy", np.empty(shape, np.float32))
    assert kiln.values("abs", "x=x.npy") == values


def test_json_spells_what_it_has_no_numbers_for(kiln):
    assert kiln.values("div", "a=[1,-1,0]", "b=0") == ["inf", "-inf", "nan"]
