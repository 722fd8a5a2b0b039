"""The interchangeable pieces of a conjugate model."""

from pcca.inference.data.compressed import Compressed
from pcca.inference.parts.diagonal import Diagonal
from pcca.inference.parts.full import Full
from pcca.inference.parts.isotropic import Isotropic
from pcca.inference.parts.noise import Noise

# Each model's noise. A new one needs a file like `diagonal.py`, and a line here.
NOISES: dict[str, type[Noise]] = {
    "ppcca": Full,
    "bpcca": Full,
    "gspcca": Isotropic,
    "gspcca-diag": Diagonal,
}
# With this many rows a column, full noise predicts as well as diagonal noise where that is right.
_ROWS_A_COLUMN = 20
_WIDEST_FULL = 200  # each iteration costs the cube of the width


def model_for(data: Compressed) -> str:
    """The default model: full noise if rows are plentiful."""
    rows = min(int(counts.min()) for counts in data.column_rows) - data.x.shape[1]
    plenty = rows >= _ROWS_A_COLUMN * sum(data.widths) and max(data.widths) <= _WIDEST_FULL
    return "bpcca" if plenty else "gspcca-diag"
