"""Telling time spent compiling from time spent computing."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


class Spans:
    """Periods in which JAX traced or compiled. They nest, so they are merged, not added."""

    def __init__(self) -> None:
        self._spans: list[tuple[float, float]] = []

    def record(self, event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if "/compile/" in event:
            self._spans.append((start_time, end_time))

    @property
    def seconds(self) -> float:
        total = reached = 0.0
        for start, end in sorted(self._spans):
            total += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return total


@contextmanager
def compiling() -> Iterator[Spans]:
    spans = Spans()
    jax.monitoring.register_event_time_span_listener(spans.record)
    try:
        yield spans
    finally:
        jax.monitoring.unregister_event_time_span_listener(spans.record)
