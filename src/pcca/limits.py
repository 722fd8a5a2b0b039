"""Size limits, checked before the memory is asked for."""

from pcca.errors import InputError

MAX_SHORTER_SIDE = 10_000
MAX_FULL_NOISE_WIDTH = 2_000
MAX_LOOSE_CELLS = 200_000_000
MAX_COPIED_CELLS = 25_000_000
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
