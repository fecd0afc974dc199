"""Runs functions in another process, so that a fault, a crash or a hang costs only one call."""

import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

Value = TypeVar("Value")

CALL_LIMIT_SECONDS = 180


class WorkerError(Exception):
    pass


def _serve(connection: Connection) -> None:
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((True, function(*arguments)))
        except Exception as problem:
            traceback.print_exc()
            connection.send((False, f"{type(problem).__name__}: {problem}"))


class Worker:
    """A failed call ends the process, whose CUDA context may be broken. The next starts another."""

    def __init__(self) -> None:
        self._running: tuple[Any, Connection] | None = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()

    def call(self, function: Callable[..., Value], *arguments: object) -> Value:
        if not self._running:
            spawner = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
            near, far = spawner.Pipe()
            started = spawner.Process(target=_serve, args=(far,), daemon=True)
            started.start()
            far.close()
            self._running = started, near
        process, connection = self._running
        try:
            connection.send((function, arguments))
            answered = connection.poll(CALL_LIMIT_SECONDS)
            done, value = connection.recv() if answered else (False, "no answer in time")
        except (EOFError, OSError):
            process.join(5)
            done, value = False, f"the process ended with status {process.exitcode}"
        if not done:
            self.stop()
            raise WorkerError(value)
        return cast(Value, value)

    def stop(self) -> None:
        if self._running:
            process, connection = self._running
            self._running = None
            process.kill()
            process.join()
            connection.close()
