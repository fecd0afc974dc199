"""Refits the numbers whose names have a dot, such as attention.brief_keys. The planner gets other
values of each in turn, and the one wins whose plans are fastest on the calls that it decides.
A new number therefore needs no code here, as long as pools.py has calls that it decides."""

import itertools
import statistics
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from calls import Call, Timer, time_each_once
from fitted_table import Table
from pools import pool

FACTORS = (0.25, 0.5, 0.7, 1, 1.4, 2, 4)  # of the value in the table
CALLS, MOST_DRAWS = 24, 20_000  # that judge each number, and that are drawn to find those
WORTH = 1.02  # the gain that is more than noise

Planner = Callable[[Call], Hashable]  # equal for two calls that launch the same kernels


class Limit(NamedTuple):
    name: str
    element: int
    place: int  # among all the table's values
    value: float

    def tried_on(self, call: Call, factor: float) -> Call:
        return call._replace(number=(self.place, self.value * factor))


def limits_of(table: Table) -> list[Limit]:
    values = [(name, *each) for name, own in table.numbers.items() for each in enumerate(own)]
    return [
        Limit(name, element, place, value)
        for place, (name, element, value) in enumerate(values)
        if "." in name
    ]


def decided_calls(limit: Limit, plan: Planner, seed: int) -> Iterator[Call]:
    drawn = pool(limit.name.partition(".")[0], f"{seed} {limit.name} {limit.element}")
    for call in itertools.islice(drawn, MOST_DRAWS):
        if plan(limit.tried_on(call, FACTORS[0])) != plan(limit.tried_on(call, FACTORS[-1])):
            yield call


def trials(limit: Limit, call: Call, plan: Planner) -> list[Call]:
    """One for each factor. Factors that give the same plan share theirs."""
    first: dict[Hashable, Call] = {}
    tried = (limit.tried_on(call, factor) for factor in FACTORS)
    return [first.setdefault(plan(each), each) for each in tried]


def best_factor(times: list[list[float]]) -> float:
    """From each call's time at each factor. Of the factors that are within noise of the fastest,
    it is the nearest to 1."""
    means = [statistics.geometric_mean(column) for column in zip(*times, strict=True)]
    near = [f for f, mean in zip(FACTORS, means, strict=True) if mean <= WORTH * min(means)]
    return min(near, key=lambda factor: max(factor, 1 / factor))


def refit(table: Table, plan: Planner, time: Timer) -> dict[str, list[float]]:
    """A number that decides no call on this GPU stays as it was."""
    asked = {
        limit: [
            trials(limit, call, plan)
            for call in itertools.islice(decided_calls(limit, plan, seed=0), CALLS)
        ]
        for limit in limits_of(table)
    }
    microseconds = time_each_once(itertools.chain(*asked.values()), time)
    numbers = {limit.name: list(table.numbers[limit.name]) for limit in asked}
    for limit, rows in asked.items():
        times = [[microseconds[call] for call in row] for row in rows]
        numbers[limit.name][limit.element] *= best_factor(times) if rows else 1
    return numbers
