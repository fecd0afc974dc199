"""What a measurement gives, as the tables and the JSON file show it."""

from dataclasses import dataclass, field
from typing import Any

KILN, EAGER, COMPILED = "kiln", "eager", "compiled"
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
    wrong: bool = False
    remark: str = ""

    def note(self, contender: str, problem: Exception) -> None:
        self.problems[contender] = f"{type(problem).__name__}: {problem}"
        self.wrong |= isinstance(problem, WrongResultError)

    def ratio(self, contender: str = KILN) -> float | None:
        """The best peer's figure over the contender's."""
        peers = [figure for name, figure in self.figures.items() if not name.startswith(KILN)]
        return min(peers) / self.figures[contender] if peers and contender in self.figures else None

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
        noise = NOISE if self.bytes_moved else 0  # the JIT's limits are strict
        return "met" if ratio >= self.bar * (1 - noise) else "missed"
