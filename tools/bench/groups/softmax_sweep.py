"""Softmax over about 2^26 elements, at row lengths on both sides of each change of strategy."""

from groups.softmax import softmax

_SHORT = (128, 257, 512, 1023, 1100, 2048, 3000, 4097, 8192)
_LONG = (12289, 16384, 32000, 50257, 65536, 128256, 200003, 262144)

ROWS = [softmax(2**26 // length, length, bar=1.0) for length in _SHORT + _LONG]
