"""Measures of the Python binding: the host time of a call, and MiniLM with and without a graph."""

import importlib
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Mapping
from functools import partial

import torch

import kiln
from programs import EXAMPLES
from race import Contender, compiled, require_no_worse
from results import COMPILED, EAGER, KILN, Result
from row import DEVICE, normal

LAPS, CALLS = 41, 100  # a lap's calls fit the driver's queue, so none waits for the GPU

# By op: the inputs' shapes, and PyTorch's own op as an expression of them.
OPS: dict[str, tuple[dict[str, tuple[int, ...]], str]] = {
    "add": ({"a": (64, 1024), "b": (64, 1024)}, "add(a, b)"),
    "softmax": ({"x": (64, 1024)}, "softmax(x, -1)"),
    "rms_norm": ({"x": (64, 1024), "weight": (1024,)}, "rms_norm(x, (1024,), weight, 1e-5)"),
    "linear": (
        {"x": (64, 1024), "weight": (1024, 1024), "bias": (1024,)},
        "linear(x, weight, bias)",
    ),
    "attention": (dict.fromkeys("qkv", (1, 8, 128, 64)), "attention(q, k, v)"),
}
# Each is the compiled function itself, with none of torch.nn.functional's Python around it.
PYTORCH = {
    "add": torch.add,
    "softmax": torch.softmax,
    "rms_norm": torch.rms_norm,
    "linear": torch.nn.functional.linear,
    "attention": torch.nn.functional.scaled_dot_product_attention,
}

# That of sentence-transformers/all-MiniLM-L6-v2.
MINILM = {
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_attention_heads": 12,
    "num_hidden_layers": 6,
}
BATCHES = (1, 32), (32, 128)  # sentences, and tokens with the padding

Lap = Callable[[], float]


def median_laps(contenders: Mapping[str, Lap]) -> dict[str, float]:
    """Takes the contenders in turn, each on an idle GPU."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(LAPS):
        for name, lap in contenders.items():
            torch.cuda.synchronize()
            times[name].append(lap())
    return {name: statistics.median(each) for name, each in times.items()}


def host_time(name: str, result: Result) -> None:
    """Of a call that allocates its output."""
    shapes, theirs = OPS[name]
    inputs = {operand: normal("bf16", *shape)() for operand, shape in shapes.items()}
    ours, names = f"op({', '.join(inputs)})", {**PYTORCH, **inputs, "op": kiln.load(name)}
    exact = eval(theirs, PYTORCH | {operand: x.double() for operand, x in inputs.items()})
    require_no_worse(eval(ours, names), eval(theirs, names), exact)

    def lap(timer: timeit.Timer) -> float:
        return timer.timeit(CALLS) / CALLS * 1e6

    statements = {KILN: ours, EAGER: theirs}
    result.figures = median_laps(
        {who: partial(lap, timeit.Timer(code, globals=names)) for who, code in statements.items()}
    )


def _elapsed(run: Callable[[], object], passes: int) -> float:
    start = time.perf_counter()
    run()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / passes * 1e6


def encoders(batch: int, tokens: int, captured: bool) -> dict[str, Lap]:
    """The example against transformers' model, in f16 with random weights, once both are right."""
    from transformers import BertConfig, BertModel

    sys.path.append(str(EXAMPLES))  # torch.compile looks a function's module up by name
    example = importlib.import_module("encoder")
    torch.manual_seed(0)
    bert = BertModel(BertConfig(**MINILM), add_pooling_layer=False).to(DEVICE, torch.half)
    bert.eval().requires_grad_(False)
    ids = torch.randint(bert.config.vocab_size, (batch, tokens), device=DEVICE)
    lengths = torch.linspace(tokens, tokens // 2, batch, device=DEVICE).int()
    peer, encoder = partial(example.embed_with_transformers, bert), example.Encoder(bert)
    bert.double()
    exact = peer(ids, lengths)
    bert.half()
    require_no_worse(encoder(ids, lengths), peer(ids, lengths), exact)
    if not captured:
        runs = {KILN: encoder, EAGER: peer}
        return {who: partial(_elapsed, partial(run, ids, lengths), 1) for who, run in runs.items()}

    def replayed(run: Callable[..., torch.Tensor]) -> Lap:
        contender = Contender(lambda _: run(ids, lengths), 1)
        return lambda: _elapsed(contender.graph.replay, contender.launches)

    return {KILN: replayed(encoder), COMPILED: replayed(compiled(peer))}


def minilm(batch: int, tokens: int, captured: bool, result: Result) -> None:
    with torch.no_grad():
        result.figures = median_laps(encoders(batch, tokens, captured))


MEASURES: dict[str, Callable[[Result], None]] = {
    **{f"host time of a call from Python: {name}": partial(host_time, name) for name in OPS},
    **{
        f"MiniLM from Python, {batch} x {tokens} tokens, {way}": partial(
            minilm, batch, tokens, way == "captured"
        )
        for way in ("uncaptured", "captured")
        for batch, tokens in BATCHES
    },
}
