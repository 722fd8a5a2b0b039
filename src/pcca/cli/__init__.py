"""The `pcca` command. Nothing heavy is imported until the arguments have been read."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from pcca.cli.parser import build_parser
from pcca.errors import CheckWarning, ConvergenceWarning, InputError
from pcca.progress import printing


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = build_parser().parse_args(arguments)
    _cache_compilation()
    try:
        with warnings.catch_warnings(), printing(f"pcca {args.command}", not args.quiet):
            for told in (CheckWarning, ConvergenceWarning):  # the summary says so
                warnings.simplefilter("ignore", told)
            warnings.filterwarnings("ignore", "Glyph .* missing from")  # the tables have the names
            import_module(f"pcca.cli.{args.command}").run(args)
    except (InputError, OSError, FloatingPointError, MemoryError) as error:
        print(f"pcca: {' '.join(str(error).split()) or type(error).__name__}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _cache_compilation() -> None:
    """JAX reads these on import, and a user's own values win."""
    from platformdirs import user_cache_path

    if "jax" not in sys.modules:
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(user_cache_path("pcca")))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
        # XLA logs harmless "errors" on loading what it cached. Real failures still raise.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
