"""The interchangeable pieces of a conjugate model."""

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
