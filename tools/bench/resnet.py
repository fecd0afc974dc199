"""ResNet-50 in bf16 with random weights and channels last: the resnet example against transformers'
model, each as one graph."""

import re
import runpy
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from llama import time_in_turn
from programs import EXAMPLES, example_command
from race import Contender, compiled
from results import COMPILED, EAGER, KILN, Result, WrongResultError
from row import Peer

GROUP = "resnet"
ROWS = {f"ResNet-50, batch {batch}": (batch, bar) for batch, bar in [(1, 1.3), (128, 1.1)]}
EXAMPLE = EXAMPLES / "resnet"
PASSES = 200


def program() -> list[str]:
    return example_command("resnet")


def kiln_microseconds(folder: Path, images: Path) -> float:
    command = [*program(), "--repeat", str(PASSES), str(folder), str(images)]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return float(re.findall(r"([\d.]+) microseconds", said)[0])


def enter_graph(peer: Peer, pixels: torch.Tensor) -> Callable[[], float]:
    with torch.no_grad():
        contender = Contender(lambda _: peer(pixels), 1)
    replays = PASSES // contender.launches

    def microseconds() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        contender.graph.replay()
        start.record()
        for _ in range(replays):
            contender.graph.replay()
        end.record()
        end.synchronize()
        return 1000 * float(start.elapsed_time(end)) / (replays * contender.launches)

    return microseconds


def measure(name: str, with_compiler: bool) -> Result:
    from transformers import ResNetConfig, ResNetForImageClassification

    batch, bar = ROWS[name]
    result = Result(GROUP, name, bar)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    model = ResNetForImageClassification(ResNetConfig(num_labels=1000)).bfloat16().eval()
    pixels = torch.randn(batch, 3, 224, 224)
    with tempfile.TemporaryDirectory() as scratch:
        folder, images = Path(scratch), Path(scratch, "images.npy")
        model.save_pretrained(folder)
        np.save(images, pixels.numpy())
        compare = runpy.run_path(str(EXAMPLE / "logits.py"))["compare"]
        agree, result.remark = compare(program(), folder, images, "bf16", "cuda")
        if not agree:
            result.note(KILN, WrongResultError(result.remark))

        model.to("cuda", memory_format=torch.channels_last)
        pixels = pixels.to("cuda", torch.bfloat16, memory_format=torch.channels_last)
        peers: dict[str, Peer] = {EAGER: lambda x: model(x).logits}
        if with_compiler:
            peers[COMPILED] = compiled(peers[EAGER])
        theirs = {title: enter_graph(peer, pixels) for title, peer in peers.items()}
        result.figures = time_in_turn({KILN: lambda: kiln_microseconds(folder, images)} | theirs)
    return result
