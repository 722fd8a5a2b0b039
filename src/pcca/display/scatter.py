"""Scatter plots as paths for inline SVG, which a page can hold by the hundred."""

from typing import Any

import numpy as np
import pandas as pd

from pcca.display import content

SIZE = 200  # of the square, in the SVG's own units
_MOST_POINTS = 1000  # more only hide each other in so small a square
# Okabe and Ito's colours and three more, and steps of viridis: both suit colour-blind readers.
_LEVELS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000"]
_LEVELS += ["#c9bd1d", "#882255", "#117733"]
_SCALE = ["#440154", "#414487", "#2a788e", "#22a884", "#7ad151"]
_UNKNOWN = "#c8ccd0"


def can_colour(values: pd.Series) -> bool:
    return content.is_continuous(values) or 1 < values.nunique() <= content.MOST_LEVELS


def _classes(values: pd.Series) -> tuple[np.ndarray, list[str], list[str]]:
    """Each row's class, or -1; and their names and colours. Numbers go by their fifths."""
    if not content.is_continuous(values):
        own = pd.Categorical(values).remove_unused_categories()
        names = [f"{name:g}" if isinstance(name, float) else str(name) for name in own.categories]
        return own.codes, names, _LEVELS
    cuts = values.quantile(np.linspace(0, 1, len(_SCALE) + 1)[1:], "higher").unique()
    place = np.where(values.isna(), -1, np.searchsorted(cuts, values))
    ranges = values.groupby(place).agg(["min", "max"]).drop(-1, errors="ignore").to_numpy()
    names = [" to ".join(dict.fromkeys(f"{end:.4g}" for end in ends)) for ends in ranges]
    return place, names, [_SCALE[j] for j in np.linspace(0, len(_SCALE) - 1, len(cuts)).astype(int)]


def scatter(x: pd.Series, y: pd.Series, values: pd.Series | None = None) -> dict[str, Any]:
    """The `layers` of dots, each of one colour and drawn from the commonest, and their `key`."""
    there = np.flatnonzero(x.notna().to_numpy() & y.notna().to_numpy())
    there = there[:: len(there) // (_MOST_POINTS + 1) + 1]
    points = np.column_stack([x, -y])[there]
    half = 1.05 * np.abs(points).max(axis=0, initial=1e-9)
    points = np.rint(SIZE / 2 * (1 + points / half)).astype(int)
    place, names, colours = (
        (np.zeros(len(x), int), [], _LEVELS) if values is None else _classes(values)
    )
    place, colours = place[there], [*colours, _UNKNOWN]
    classes, counts = np.unique(place, return_counts=True)
    layers = [
        (colours[own], "".join(f"M{a} {b}h0" for a, b in points[place == own].tolist()))
        for own in classes[np.lexsort((-counts, classes >= 0))]
    ]
    key = [*zip(colours, names, strict=False), *[(_UNKNOWN, "unknown")] * int(-1 in classes)]
    return {"layers": layers, "key": key, "dot": 5 if len(there) <= 300 else 3.5}
