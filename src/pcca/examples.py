"""The shipped example: the Palmer penguins (Horst, Hill and Gorman, 2020; CC0)."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

PATH = Path(__file__).parent / "data" / "penguins.csv"
VIEWS = {"bill": ["bill_length_mm", "bill_depth_mm"], "body": ["flipper_length_mm", "body_mass_g"]}
COVARIATES = ["species", "sex"]


def penguins() -> "tuple[dict[str, pd.DataFrame], pd.DataFrame]":
    """Bill and body measurements of 344 penguins, and their species and sex."""
    import pandas as pd

    table = pd.read_csv(PATH)
    return {name: table[columns] for name, columns in VIEWS.items()}, table[COVARIATES]
