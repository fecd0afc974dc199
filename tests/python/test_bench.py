"""The parts of tools/bench that judge and that contain failures. They need no PyTorch."""

import operator
import os
from xml.etree import ElementTree

import pytest

import chart
import report
from results import COMPILED, EAGER, KILN, Result, WrongResultError
from worker import Worker, WorkerError


def race(microseconds, bar=1.0):
    figures = {KILN: microseconds, EAGER: 200.0, COMPILED: 100.0}
    return Result("group", "row", bar, figures=figures, bytes_moved=300_000_000)


@pytest.mark.parametrize(
    ("microseconds", "bar", "verdict"),
    [(102, 1.0, "met"), (103, 1.0, "missed"), (60, 1.6, "met"), (65, 1.6, "missed"), (9, None, "")],
)
def test_a_bar_is_judged_against_the_better_peer_with_room_for_noise(microseconds, bar, verdict):
    assert race(microseconds, bar).verdict() == verdict


@pytest.mark.parametrize(
    ("contender", "problem", "verdict"),
    [
        (KILN, WrongResultError("element 3"), "WRONG"),
        (KILN, RuntimeError("element 3"), "FAILED"),
        (COMPILED, RuntimeError("element 3"), "a peer failed"),
    ],
)
def test_no_bar_is_met_when_a_contender_has_a_problem(contender, problem, verdict):
    result = race(50)
    result.note(contender, problem)
    assert (result.verdict(), result.wrong) == (verdict, verdict == "WRONG")
    assert "element 3" in report.markdown({}, [result], "jit")


def test_the_tables_give_rates_and_ratios():
    launch = Result("jit", "launch", 1 / 1.15, figures={KILN: 4.64, "bare": 4.0})
    text = report.markdown({"GPU": "H100"}, [race(125), launch], "jit")
    assert text.startswith("GPU: H100")
    assert "| row |  | 125.0 | 2.40 TB/s | 200.0 | 100.0 | 0.800 | 1.00 | missed |" in text
    assert "| launch | 4.64 µs | bare 4 µs | 1.160 | 1.15 | missed |" in text


@pytest.mark.parametrize(
    ("call", "message"), [((os._exit, 7), "status 7"), ((operator.floordiv, 1, 0), "ZeroDivision")]
)
def test_a_worker_is_replaced_after_a_failure(call, message):
    with Worker() as worker:
        first = worker.call(os.getpid)
        assert worker.call(os.getpid) == first
        with pytest.raises(WorkerError, match=message):
            worker.call(*call)
        assert worker.call(os.getpid) not in (first, os.getpid())


def test_the_chart_has_a_bar_for_each_ratio():
    fast, slow = race(50), race(125)
    slow.name = "a < b & c"
    drawn = ElementTree.fromstring(chart.svg([fast, slow, Result("group", "failed")]))
    _, first, second = drawn.findall("{*}rect")
    assert (first.get("fill"), second.get("fill")) == (chart.MET, chart.MISSED)
    assert float(second.get("x")) + float(second.get("width")) == pytest.approx(
        float(first.get("x"))
    )
    assert {"a < b & c", "2.00", "0.80"} <= {each.text for each in drawn.findall("{*}text")}
