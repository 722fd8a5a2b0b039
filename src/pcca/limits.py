"""Size limits, checked before the memory is asked for."""

from pcca.errors import InputError

MAX_SHORTER_SIDE = 10_000
MAX_FULL_NOISE_WIDTH = 2_000
MAX_LOOSE_CELLS = 200_000_000
MAX_COPIED_CELLS = 25_000_000
MAX_LINKED_CELLS = 10_000_000
MAX_EXPORTED_VALUES = 25_000_000


def check_table(n_rows: int, width: int) -> None:
    """Compression costs the cube of the table's shorter side."""
    if min(n_rows, width) > MAX_SHORTER_SIDE:
        raise InputError(
            f"the data have {n_rows:,} rows and {width:,} columns, and one of the two must be at "
            f"most {MAX_SHORTER_SIDE:,}; keep the most variable columns of the widest view"
        )


def check_loose(cells: int) -> None:
    if cells > MAX_LOOSE_CELLS:
        raise InputError(
            f"rows with gaps are held in memory, up to {MAX_LOOSE_CELLS:,} cells, and there are "
            "more; use missing='drop', or leave out the emptiest columns"
        )


def check_full_noise(model: str, view: str, width: int) -> None:
    if width > MAX_FULL_NOISE_WIDTH:
        raise InputError(
            f"model {model!r} keeps a matrix of all pairs of columns, which is limited to "
            f"{MAX_FULL_NOISE_WIDTH:,} columns, and view {view!r} has {width:,}; "
            "use model='gspcca-diag'"
        )


def chunk_rows(width: int) -> int:
    """Small enough to stay in cache, and large enough to outweigh merging the cross-products."""
    return max(2048, 200_000 // width)


def keeps_rows(n_rows: int, width: int, needed: bool) -> bool:
    """A fit keeps a copy of every row if that is cheap, or if packing them would save nothing."""
    if needed and n_rows * width > MAX_LOOSE_CELLS:
        raise InputError(
            f"groups, time and blocks need every row in memory, up to {MAX_LOOSE_CELLS:,} cells, "
            "and there are more; fit a subset, or average within groups or periods"
        )
    return needed or n_rows * width <= MAX_COPIED_CELLS or n_rows <= 10 * width


def links_fit(n_rows: int, width: int, n_covariates: int) -> bool:
    """Binary and count views visit every cell in each iteration, and keep a covariance of the
    covariates and about 20 factors for every row and column."""
    matrices = (n_rows + width) * (n_covariates + 21) ** 2
    return n_rows * width <= MAX_LINKED_CELLS and matrices <= 10 * MAX_LINKED_CELLS


def check_links(view: str, kind: str, room: bool) -> None:
    if not room:
        raise InputError(
            f"view {view!r} is too large to be {kind}: such views are limited to "
            f"{MAX_LINKED_CELLS:,} cells in all, and their rows plus columns, times the square of "
            f"the covariates plus 21, to {10 * MAX_LINKED_CELLS:,}; keep the most variable "
            "columns, or use likelihood='gaussian'"
        )
