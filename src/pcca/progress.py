"""One line on standard error that says what long work is doing, and vanishes afterwards.

A thread draws it, so that its clock runs during a single long step too.
"""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar

PATIENCE = 2.0  # seconds; quicker work prints nothing
REFRESH = 0.5  # so that the clock skips no second
_P = ParamSpec("_P")
_R = TypeVar("_R")


@dataclass
class _Task:
    label: str
    total: int
    done: int = 0
    start: float = field(default_factory=time.monotonic)

    def advance(self, steps: int) -> None:
        self.done += steps


class _Line:
    """It shows the innermost of its `tasks`."""

    def __init__(self) -> None:
        self.tasks: list[_Task] = []
        self.process, self.lock, self.ended = os.getpid(), threading.RLock(), threading.Event()
        self._start, self._shown = time.monotonic(), ""

    def draw(self, text: str) -> None:
        """The cursor goes back to the margin, so that a warning overwrites the line."""
        text = text[: shutil.get_terminal_size().columns - 1]  # one that wraps cannot be erased
        with self.lock, suppress(AttributeError, OSError, ValueError):  # it may be absent or closed
            if text != self._shown:
                before, self._shown = self._shown, text
                sys.stderr.write(f"\r{text.ljust(len(before))}\r")
                sys.stderr.flush()

    def follow(self) -> None:
        wait = PATIENCE
        while not self.ended.wait(wait):
            wait = REFRESH
            for text in [self._text(task) for task in self.tasks[-1:]]:
                with self.lock:
                    self.draw("" if self.ended.is_set() else text)

    def _text(self, task: _Task) -> str:
        from tqdm import tqdm

        now = time.monotonic()
        label = f"{tqdm.format_interval(now - self._start)} {task.label}"
        if not task.done:
            return label
        if not task.total:
            return f"{label}: {task.done:,}"
        form = "{desc}: {n:,}/{total:,}, {remaining} left |{bar:10}|"
        how: dict[str, Any] = {"prefix": label, "ascii": True, "bar_format": form}
        return tqdm.format_meter(min(task.done, task.total), task.total, now - task.start, **how)


_line: ContextVar[_Line | None] = ContextVar("line", default=None)


@contextmanager
def track(label: str, total: int = 0, show: bool = True) -> Iterator[Callable[[int], None]]:
    """Work of `total` steps, if that is known; gives the function that counts steps done.

    The outermost work decides whether to `show`, for all that is within it.
    """
    line, task = _line.get(), _Task(label, total)
    outermost = line is None or line.process != os.getpid()  # a fork has no thread
    line = _Line() if line is None or outermost else line
    token = _line.set(line)
    line.tasks.append(task)
    try:
        if outermost and show:
            with suppress(RuntimeError):  # no thread is to be had
                threading.Thread(target=line.follow, name="pcca progress", daemon=True).start()
        yield task.advance
    finally:
        line.tasks.pop()
        _line.reset(token)
        if outermost:
            line.ended.set()
            line.draw("")


class Decorator(Protocol):
    def __call__(self, function: Callable[_P, _R], /) -> Callable[_P, _R]: ...


def _asked(*_: Any, progress: bool = True, **__: Any) -> bool:
    return progress


def tracked(label: str, show: Callable[..., bool] = _asked) -> Decorator:
    """`track`, for the whole of a function. `show` gets that function's arguments."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @wraps(function)
        def call(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
            with track(label, show=show(*arguments, **keywords)):
                return function(*arguments, **keywords)

        return call

    return decorate


class _Beside:
    """A stream that shares the screen with the line."""

    def __init__(self, stream: Any, line: _Line) -> None:
        self._stream, self._line = stream, line

    def write(self, text: str) -> int:
        with self._line.lock:
            self._line.draw("")
            return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def printing(label: str, show: bool) -> Iterator[None]:
    """`track`, for work that prints as it goes."""
    with track(label, show=show):
        line = _line.get()
        with redirect_stdout(line and sys.stdout and _Beside(sys.stdout, line)):  # type: ignore[type-var]
            yield
