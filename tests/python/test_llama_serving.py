"""The llama example as a server: batching, pages, sampling, bad requests and its kernels."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kiln
import llama_engine
from tiny_llama import CONFIG, PROMPT, WEIGHTS, WORDS, make_weights, numpy_logits

CPU = ("--device", "cpu", "--dtype", "f32")
SMALL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "vocab_size": 32,
    "eos_token_id": 7,
}
SMALL_WEIGHTS = make_weights(CONFIG | SMALL)


def random_requests(count, words, longest_prompt, most_new):
    random = np.random.default_rng(count)
    styles = [
        {},
        {"temperature": 0.8},
        {"temperature": 1.3, "top_k": 9, "top_p": 0.9, "min_p": 0.02},
    ]
    return [
        {
            "id": i,
            "prompt": random.integers(words, size=random.integers(1, longest_prompt + 1)).tolist(),
            "max_tokens": int(random.integers(1, most_new + 1)),
            "seed": int(random.integers(2**50)),
            **styles[i % len(styles)],
        }
        for i in range(count)
    ]


def lines(requests):
    return "".join(f"{json.dumps(each)}\n" for each in requests)


def figures(stderr):
    return {name: float(value) for name, value in re.findall(r"(\w+): ([\d.]+)", stderr)}


@pytest.fixture
def serve(llama):
    """serve(requests, *options, **model) gives the answers by id, and the closing figures."""

    def run(requests, *options, **model):
        done = llama("--requests", "-", *options, given=lines(requests), **model)
        assert done.returncode == 0, done.stderr
        answers = [json.loads(line) for line in done.stdout.splitlines()]
        assert len(answers) == len(requests)
        return {answer.pop("id"): answer for answer in answers}, figures(done.stderr)

    return run


def numpy_tokens(request, stops=(), **model):
    ids, sample = list(request["prompt"]), kiln.load("sample")
    settings = {key: np.float32(request[key]) for key in ("top_p", "min_p") if key in request}
    settings |= {"temperature": np.float32(request.get("temperature", 0))}
    settings |= {"top_k": np.int32(request.get("top_k", 0)), "seed": np.int64(request["seed"])}
    for _ in range(request["max_tokens"]):
        logits = np.float32(numpy_logits(ids, **model)[-1:])
        tensors = settings | {"offset": np.int64(len(ids))}
        ids.append(int(sample(logits, **{k: np.array([v]) for k, v in tensors.items()})[0]))
        if ids[-1] in stops:
            break
    return ids[len(request["prompt"]) :]


def test_a_thousand_requests_through_a_small_cache_give_what_each_does_alone(serve, device):
    requests = random_requests(1000, SMALL["vocab_size"], 12, 12)
    options = ["--device", device, "--batch-invariant", "--page-size", 4]
    options += ["--dtype", "f32"] if device == "cpu" else []
    model = SMALL | {"weights": SMALL_WEIGHTS}
    crowded = ["--cache-tokens", 48, "--batch", 8, "--chunk", 10, "--burst", 3]
    together, counts = serve(requests, *options, *crowded, **model)
    alone, _ = serve(requests, *options, "--batch", 1, "--burst", 1, "--chunk", 3, **model)
    assert together == alone
    assert counts["restarts"] > 100
    assert counts["graphs"] <= 6
    assert {answer["finish_reason"] for answer in alone.values()} == {"stop", "length"}
    for request in requests[:60] if device == "cpu" else []:
        expected = numpy_tokens(request, [7], weights=SMALL_WEIGHTS, windows=[np.inf])
        assert together[request["id"]]["tokens"] == expected


def megabytes_on_the_gpu(process):
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    return re.search(rf"(?m)^{process.pid}, (\d+)", subprocess.check_output(query, text=True))[1]


def test_memory_stays_flat(llama, device):
    requests = random_requests(100, SMALL["vocab_size"], 6, 6)
    options = ["--requests", "-", "--device", device, "--dtype", "f32"]
    options += ["--cache-tokens", 24, "--page-size", 2, "--batch", 4]
    # AddressSanitizer would hold on to what is freed.
    reuse = {
        "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=0:thread_local_quarantine_size_kb=0"
    }
    kilobytes, on_the_gpu = [], []
    with llama.start(
        *options, "--chunk", 8, weights=SMALL_WEIGHTS, environment=reuse, **SMALL
    ) as server:
        for _ in range(12):
            print(lines([*requests, {"prompt": [-1]}]), end="", file=server.stdin, flush=True)
            assert sum("tokens" in server.stdout.readline() for _ in range(101)) == 100
            status = Path(f"/proc/{server.pid}/smaps_rollup").read_text()
            kilobytes.append(int(re.search(r"Anonymous: +(\d+)", status)[1]))
            on_the_gpu += [megabytes_on_the_gpu(server)] if device == "cuda" else []
        assert figures(server.communicate()[1])["restarts"] > 0
    # The least block that malloc gives, lost in each of these 1,000 requests, would take 31.
    assert kilobytes[-1] - kilobytes[1] <= 16, kilobytes
    assert on_the_gpu[1:2] == on_the_gpu[-1:], on_the_gpu


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--chunk", 1],
        ["--chunk", 7, "--page-size", 1, "--cache-tokens", 30, "--burst", 4],
        ["--batch", 1, "--page-size", 3, "--cache-tokens", 30, "--burst", 8],
        ["--batch", 3, "--page-size", 5, "--context", 30, "--burst", 2],
    ],
    ids=lambda options: " ".join(map(str, options)),
)
def test_any_limits_give_the_tokens_of_numpy(serve, options):
    requests = random_requests(6, WORDS, 20, 10)
    answers, _ = serve(requests, *CPU, *options, model_type="mistral", sliding_window=6)
    for request in requests:
        assert answers[request["id"]]["tokens"] == numpy_tokens(request, windows=(6, 6))


def invariance(serve, count, longest_prompt, *options, **model):
    """A perplexity shows a change in the last bit of any logit."""
    requests = random_requests(count, WORDS, longest_prompt, 8)
    requests = [each | {"perplexity": len(each["prompt"]) > 1} for each in requests]
    options = ["--batch-invariant", "--page-size", 4, *options]
    crowded = ["--cache-tokens", longest_prompt + 8, "--chunk", 16, "--batch", 4]
    together, counts = serve(requests, *options, *crowded, **model)
    assert together == serve(requests, *options, "--batch", 1, "--chunk", 64, **model)[0]
    assert len({answer.get("perplexity") for answer in together.values()}) > count / 2
    assert counts["restarts"] > 0


def test_the_kernels_are_batch_invariant_on_the_emulator(serve):
    invariance(serve, 5, 20, program="KILN_LLAMA_EMULATED")


@pytest.mark.gpu
def test_the_kernels_of_a_wide_model_of_experts_are_batch_invariant(serve):
    sizes = {"hidden_size": 1024, "intermediate_size": 2048, "head_dim": 128}
    experts = {"num_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 256}
    model = sizes | experts | {"model_type": "qwen3_moe", "mlp_only_layers": [0]}
    invariance(serve, 200, 300, "--random-weights", **model)


def assert_greedy(serve, *options, **model):
    """In f16 a token may be any whose logit is within twice the slack of the best."""
    requests = [each | {"temperature": 0} for each in random_requests(7, WORDS, 24, 10)]
    crowded = ["--cache-tokens", 64, "--page-size", 4, "--chunk", 16, "--batch", 4, "--burst", 4]
    answers, _ = serve(requests, *options, *crowded, **model)
    for request in requests:
        tokens = answers[request["id"]]["tokens"]
        logits = numpy_logits(request["prompt"] + tokens[:-1])[-request["max_tokens"] :]
        assert_allclose(logits[range(len(logits)), tokens], logits.max(1), 0, 2 * 0.02)


def test_the_kernels_serve_a_batch_on_the_emulator(serve):
    assert_greedy(serve, program="KILN_LLAMA_EMULATED")


@pytest.mark.gpu
def test_the_kernels_serve_a_batch_on_a_gpu(serve):
    assert_greedy(serve)


def test_options_are_the_defaults_of_requests(llama, serve):
    request = {"prompt": PROMPT, "max_tokens": 5, "seed": -3, "temperature": 2, "top_k": 30}
    request |= {"top_p": 0.8, "min_p": 0.1}
    options = ["--tokens", 5, "--seed", -3, "--temperature", 2, "--top-k", 30, "--top-p", 0.8]
    options += ["--min-p", 0.1, *CPU]
    expected = numpy_tokens(request)
    assert [int(word) for word in llama(*options, *PROMPT).stdout.split()] == expected
    answers, _ = serve([{"prompt": PROMPT}, {"prompt": PROMPT, "seed": 4, "top_k": None}], *options)
    assert answers[1]["tokens"] == expected
    assert answers[2]["tokens"] == numpy_tokens(request | {"seed": 4}) != expected


def test_a_request_has_its_own_stops(serve):
    request = {"prompt": PROMPT, "max_tokens": 4, "seed": 0}
    tokens = numpy_tokens(request)
    changes = [{}, {"ignore_eos": True}, {"ignore_eos": True, "stop_token_ids": [tokens[2]]}]
    answers, _ = serve(
        [request | each for each in changes], *CPU, "--burst", 8, eos_token_id=tokens[1]
    )
    assert answers == {
        1: {"tokens": tokens[:2], "finish_reason": "stop"},
        2: {"tokens": tokens, "finish_reason": "length"},
        3: {"tokens": tokens[:3], "finish_reason": "stop"},
    }


def numpy_perplexity(ids):
    logits = numpy_logits(ids)[:-1]
    return np.exp(np.mean(np.log(np.exp(logits).sum(1)) - logits[range(len(logits)), ids[1:]]))


def test_the_perplexity_is_that_of_numpy_even_after_a_restart(llama, serve):
    long = PROMPT * 7
    printed = llama(*CPU, "--perplexity", *long).stdout.split()
    assert printed[0] == "perplexity"
    assert_allclose(float(printed[1]), numpy_perplexity(long), 1e-5)
    requests = [{"prompt": PROMPT[:n], "max_tokens": 12, "perplexity": True} for n in (3, 21, 2)]
    answers, counts = serve(requests, *CPU, "--chunk", 4, "--page-size", 1, "--cache-tokens", 33)
    assert counts["restarts"] > 0
    for line, request in enumerate(requests, 1):
        assert_allclose(answers[line]["perplexity"], numpy_perplexity(request["prompt"]), 1e-5)


def test_a_pipe_gets_its_answers_while_it_stays_open(llama):
    expected = numpy_tokens({"prompt": [5, 6], "max_tokens": 3, "seed": 0})
    with llama.start("--requests", "-", *CPU, "--tokens", 3) as server:
        # Half of the next line must not hold the first request up.
        print(
            '{"id": "é", "prompt": [5, 6], "stream": true}\n5',
            end="",
            file=server.stdin,
            flush=True,
        )
        answers = [json.loads(server.stdout.readline()) for _ in range(4)]
        rest = json.loads(server.communicate(" 6")[0])
    assert answers[:3] == [{"id": "é", "token": token} for token in expected]
    assert answers[3]["tokens"] == rest["tokens"] == expected


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbf{"prompt": [5, 6]}\r\n\r\n  \t\r\n{"prompt":[5.0,6e0]}',
        b"5 6\n\n\n5\t6 \n\n",
        b"[5, 6]\r\n\r\n\r\n5,6\r\n",
        b'5 6\n\n\n{"prompt": [5,' + b" " * 300_000 + b"6]}\n",
    ],
    ids=["windows", "ids", "lists", "a long line"],
)
def test_a_file_as_people_save_it_is_read(llama, tmp_path, content):
    (tmp_path / "requests").write_bytes(content)
    done = llama("--requests", tmp_path / "requests", *CPU, "--tokens", 2)
    tokens = numpy_tokens({"prompt": [5, 6], "max_tokens": 2, "seed": 0})
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert answers == [{"id": n, "tokens": tokens, "finish_reason": "length"} for n in (1, 4)]


BAD_REQUESTS = [
    (b"What is 2 + 2?", "want a JSON object or token ids"),
    (b'{"prompt": [1]', "want a JSON object"),
    (b'{"prompt": [1]} {"prompt": [2]}', "want a JSON object"),
    (b'[{"prompt": [1]}]', '"prompt"[0]'),
    ("1 2".encode("utf-16-le"), "in UTF-8"),
    (b"1 120", '"prompt"[1]: want a whole number from 0 to 119'),
    (b"1 -2", "or token ids"),
    (b"1 2\r3 4\r", "on one line"),
    (b"    9", "on one line"),
    (b"[1, -2]", '"prompt"[1]'),
    (b"[1, 2] [3]", "want a JSON object"),
    (b"[]", "at least one token"),
    (b"{}", "at least one token"),
    (b'{"prompt": "Hello"}', "want a list of token ids"),
    (b'{"prompt": [1.5]}', '"prompt"[0]'),
    (b'{"prompt": [1], "prompt": [2]}', '"prompt" is there twice'),
    (b'{"prompt": [1], "max_new_tokens": 2}', '"max_new_tokens": a request has no such key'),
    (b'{"prompt": [1], "max_tokens": -1}', '"max_tokens": want a whole number from 0'),
    (b'{"prompt": [1], "max_tokens": 64}', "pass the 64 that --context and --cache-tokens allow"),
    (b'{"prompt": [1], "temperature": -1}', '"temperature": want a number from 0'),
    (b'{"prompt": [1], "temperature": "1"}', '"temperature": want a number'),
    (b'{"prompt": [1], "temperature": 1e999}', '"temperature": want a number'),
    (b'{"prompt": [1], "top_p": 1.5}', '"top_p": want a number from 0 to 1'),
    (b'{"prompt": [1], "seed": 9007199254740993}', '"seed": want a whole number'),
    (b'{"prompt": [1], "stream": 1}', '"stream": want true or false'),
    (b'{"prompt": [1], "stop_token_ids": 2}', '"stop_token_ids": want a list'),
    (b'{"prompt": [1], "perplexity": true}', "at least two tokens"),
    (b'{"prompt": [1], "id": [1]}', '"id": want a string'),
    (b'{"prompt": [1], "a' + "é".encode() * 99 + b'": 1}', "no key so long"),
    ('{"prompt": [1], "id": "é"}'.encode("latin-1"), "in UTF-8"),
]


def test_a_bad_request_is_reported_and_the_others_go_on(llama, tmp_path):
    (tmp_path / "requests").write_bytes(b"".join(line + b"\n5 6\n" for line, _ in BAD_REQUESTS))
    done = llama("--requests", tmp_path / "requests", *CPU, "--tokens", 2, "--cache-tokens", 64)
    answers = {each["id"]: each for each in map(json.loads, done.stdout.splitlines())}
    tokens = numpy_tokens({"prompt": [5, 6], "max_tokens": 2, "seed": 0})
    for i, (_, words) in enumerate(BAD_REQUESTS):
        assert answers[2 * i + 1]["error"].startswith(f"line {2 * i + 1}: ")
        assert words in answers[2 * i + 1]["error"]
        assert answers[2 * i + 2]["tokens"] == tokens
    assert (done.returncode, figures(done.stderr)["errors"]) == (1, len(BAD_REQUESTS))


def test_a_request_whose_logits_are_nan_spoils_no_other(llama):
    table = WEIGHTS["model.embed_tokens.weight"].copy()
    table[0] = np.nan  # the token that pads a step, too
    options = ["--requests", "-", *CPU, "--tokens", 3, "--cache-tokens", 16, "--page-size", 4]
    weights = WEIGHTS | {"model.embed_tokens.weight": table}
    done = llama(*options, given="5 6\n0 0 0 0 0\n5 6\n5 6\n5 6\n", weights=weights)
    answers = {each["id"]: each for each in map(json.loads, done.stdout.splitlines())}
    assert "not finite" in answers.pop(2)["error"]
    tokens = numpy_tokens({"prompt": [5, 6], "max_tokens": 3, "seed": 0})
    assert [each["tokens"] for each in answers.values()] == [tokens] * 4


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--requests", "absent"], 1, "cannot read absent"),
        (["--requests", "-", 1], 2, "usage"),
        (["--requests", "-", "--logits", "x.npy"], 2, "usage"),
        (["--top-p", "2", 1], 1, "--top-p 2: want a number from 0 to 1"),
        (["--temperature", "nan", 1], 1, "--temperature nan"),
        (["--temperature", "0,7", 1], 1, "--temperature 0,7"),
        (["--context", 20, 1], 1, "make 21 tokens"),
        (["--perplexity", 1], 1, "at least two"),
        (["--quantize", "int4", "--group-size", 7, 1], 1, "want an even number"),
    ],
)
def test_bad_options_are_refused(llama, words, status, message):
    done = llama(*CPU, *words)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


# Sizes in whole tiles, as real models have them.
WIDE = {"hidden_size": 512, "intermediate_size": 1024, "head_dim": 128, "vocab_size": 1024}
WIDE_EXPERTS = WIDE | {"model_type": "qwen3_moe", "moe_intermediate_size": 256, "num_experts": 16}


ENGINES = {
    "one sequence": (["--batch", 1], WIDE),
    "invariant": (["--batch-invariant"], WIDE_EXPERTS),
    "int4": (["--quantize", "int4"], WIDE_EXPERTS),
    "fp8": (["--quantize", "fp8", "--quantize-activations", "--fp8-cache"], WIDE),
}
LIMITS = ["--random-weights", "--chunk", 256, "--cache-tokens", 1024]


@pytest.fixture
def machine(tmp_path):
    """The environment of a fake GPU and compiler, which lie side by side."""
    fake = Path(os.environ["KILN_FAKE_NVRTC"])
    return {
        "LD_LIBRARY_PATH": fake.parent,
        "KILN_NVRTC": fake,
        "KILN_CACHE_DIR": tmp_path / "cache",
    }


def kiln_command(machine, *words):
    return subprocess.check_output([os.environ["KILN_CLI"], *words], env=os.environ | machine)


@pytest.mark.parametrize("kind", ENGINES)
def test_no_step_runs_a_general_kernel_or_copies_a_factor(llama, machine, kind):
    options, model = ENGINES[kind]
    done = llama("--dry-run", *LIMITS, *options, environment=machine, **model)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    entries = json.loads(kiln_command(machine, "cache", "list", "--json"))["files"]
    kernels = {name for each in entries for name in (each["kernel"], each["tile"]["kernel"])}
    assert "wgmma" in kernels
    assert not kernels & {"general", "cores", "matmul_pack"}


@pytest.mark.parametrize("kind", ENGINES)
def test_a_dry_run_on_the_cpu_records_every_kernel(llama, serve, machine, tmp_path, kind):
    (options, model), calls = ENGINES[kind], tmp_path / "calls"
    words = ["--device", "cpu", "--dry-run", *LIMITS, *options]
    assert llama(*words, environment={"KILN_RECORD": calls}, **model).returncode == 0
    kiln_command(machine, "compile", calls, "--arch", "sm_90", "--dtype", "bf16,f32", "-j1")
    requests = random_requests(70, model["vocab_size"], 200, 9)
    machine["KILN_NVRTC"] = tmp_path / "absent"
    _, counts = serve(requests, *LIMITS, *options, environment=machine, **model)
    assert counts["fallbacks"] == 0
    assert counts["graphs"] > 3


@pytest.mark.parametrize("new_tokens", [1, 9])
def test_a_row_of_the_benchmark_runs_with_no_compiler(machine, monkeypatch, new_tokens):
    row = llama_engine.Row(CONFIG | WIDE, 500, batch=2, prompt=32, new_tokens=new_tokens)
    monkeypatch.setitem(llama_engine.ROWS, "tiny", row)
    for name, value in machine.items():
        monkeypatch.setenv(name, str(value))
    result = llama_engine.measure("tiny")
    assert result.figures["limit"] == 2000
    assert 0 < result.figures["kiln"] < np.inf
    # Two layers of 512 by 1,536 for attention, and as much twice over for the MLP.
    elements = 2 * 512 * 1536 * 3
    if new_tokens == 1:
        assert result.flops == 2 * elements + 2 * 2 * 512 * 32
    else:
        assert result.bytes_moved == (2 * elements + 2 * 512 * 1024) / 2 + 4 * 2 * 256 * 36.5
