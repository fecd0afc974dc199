"""Seeded transposed convolutions that double each extent, against cuDNN with its search on."""

import random

from groups.conv import transposed_layer
from row import Row

_choose = random.Random(2701).choice


def layer() -> Row:
    channels = _choose([64, 96, 128, 192, 256, 320, 384, 512])
    batch, extent = _choose([1, 2, 4, 8, 16, 32]), _choose([14, 16, 24, 28, 32, 40, 48, 64])
    out, size = _choose([channels // 2, channels]), _choose([2, 3, 4])
    return transposed_layer(batch, channels, extent, out, size)


ROWS = [layer() for _ in range(10)]
