"""What a measurement gives, as the tables and the JSON file show it."""

from dataclasses import dataclass, field
from typing import Any

KILN, EAGER, COMPILED = "kiln", "eager", "compiled"
FITTED, HELD_OUT = "fitted", "held out"  # how the names of the corpus's rows start
NOISE = 0.02  # a ratio this much under its bar still meets it


class WrongResultError(Exception):
    """A contender computed something else, so its time would mean nothing."""


@dataclass
class Result:
    group: str
    name: str
    bar: float | None = None
    unit: str = "µs"
    figures: dict[str, float] = field(default_factory=dict)  # by contender
    tiles: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # of kiln's launches
    bytes_moved: int = 0
    flops: float = 0
    problems: dict[str, str] = field(default_factory=dict)  # by contender
    refusals: dict[str, str] = field(default_factory=dict)  # by rival that has no such kernel
    wrong: bool = False
    remark: str = ""

    def note(self, contender: str, problem: Exception) -> None:
        self.problems[contender] = f"{type(problem).__name__}: {problem}"
        self.wrong |= isinstance(problem, WrongResultError)

    def best_peer(self) -> str | None:
        peers = (name for name in self.figures if not name.startswith(KILN))
        return min(peers, key=self.figures.__getitem__, default=None)

    def ratio(self, contender: str = KILN) -> float | None:
        """The best peer's figure over the contender's."""
        best = self.best_peer()
        if best is None or contender not in self.figures:
            return None
        return self.figures[best] / self.figures[contender]

    def verdict(self, contender: str = KILN) -> str:
        """No bar is judged unless every peer ran."""
        ratio = self.ratio(contender)
        if contender in self.problems:
            wrong = self.problems[contender].startswith(WrongResultError.__name__)
            return "WRONG" if wrong else "FAILED"
        if ratio is None or any(not name.startswith(KILN) for name in self.problems):
            return "a peer failed"
        if self.bar is None:
            return ""
        noise = NOISE if self.bytes_moved else 0  # a measure that counts no bytes is strict
        return "met" if ratio >= self.bar * (1 - noise) else "missed"
