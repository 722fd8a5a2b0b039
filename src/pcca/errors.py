"""The errors and warnings that users meet."""

from collections.abc import Iterable


class InputError(ValueError):
    """The input cannot be used. The message names the cause and the remedy."""


class ConvergenceWarning(UserWarning):
    """An optimiser or a sampler stopped before its answer had settled."""


class CheckWarning(UserWarning):
    """The answer hangs on something that only the user can settle; see `Fit.checks`."""


class RowNote(str):
    """A sentence that names rows. A fit saved without its rows says `unnamed` instead."""

    unnamed: str

    @classmethod
    def of(cls, pattern: str, names: str) -> "RowNote":
        """The names go in place of the pattern's last "{}"."""
        start, _, end = pattern.rpartition("{}")
        return cls.having(start + names + end, start + end)

    @classmethod
    def having(cls, text: str, unnamed: str) -> "RowNote":
        note = cls(text)
        note.unnamed = unnamed
        return note


def listed(names: Iterable[object], limit: int = 6) -> str:
    """A few quoted names for a message."""
    names = [repr(str(name)) for name in names]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
