"""Blank figures, made without pyplot so that nothing global is touched."""

import io
from typing import Any

import matplotlib.figure

from pcca.display.fonts import add_fallbacks

BLUE, ORANGE, GREY = "#1f6fb2", "#d9822b", "#9aa0a6"


class Figure(matplotlib.figure.Figure):
    """Shows itself in a notebook whether or not pyplot has been set up."""

    def draw(self, renderer: Any) -> None:
        add_fallbacks(self)
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        return buffer.getvalue()


def panels(
    width: float, height: float, rows: int = 1, columns: int = 1, **shared: Any
) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes
