"""What every command does around its work: parse, and turn failures into one sentence."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import tyro

from shared.errors import UserError

log = logging.getLogger("straightflow")
"""Where the library tells the user what is going on. Commands print it from the first process."""


def main(options: Any, command: Callable[[Any], object], argv: Sequence[str] | None = None) -> None:
    """Parse `argv` into `options` (a dataclass, or a union of them for subcommands) and run `command`."""
    parsed = tyro.cli(options, args=argv)
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        command(parsed)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("\nStopped. Run the same command again to go on.", file=sys.stderr)
        sys.exit(130)
    finally:
        log.removeHandler(handler)


def require_positive(**flags: float | None) -> None:
    """Refuse any of these flags that is given and not above zero."""
    for name, value in flags.items():
        if value is not None and not value > 0:
            raise UserError(f"--{name.replace('_', '-')} must be above zero, not {value}.")
