"""The rows. Each module here is a group, named after it, and lists its rows in ROWS."""

import importlib
import pkgutil

from row import Row

DEFAULT = (
    "elementwise",
    "embedding",
    "reduce",
    "softmax",
    "rowwise",
    "matmul",
    "attention",
    "neighbours",
)


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def rows(group: str) -> dict[str, Row]:
    return {row.name: row for row in importlib.import_module(f"{__name__}.{group}").ROWS}
