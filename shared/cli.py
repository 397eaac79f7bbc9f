"""What every command does around its work: parse, and turn failures into one sentence."""

import atexit
import gc
import io
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

import tyro

from shared.errors import UserError
from shared.host import configure_process
from shared.messages import log


def main(options: Any, command: Callable[[Any], object], argv: Sequence[str] | None = None) -> None:
    """Parse `argv` into `options` (a dataclass, or a union of them for subcommands) and run `command`.

    Under a launcher, only the first process is heard.
    """
    gc.set_threshold(50_000)  # The many objects of torch's import all stay, and need not be scanned often.
    atexit.register(_skip_last_collection)
    module = getattr(sys.modules["__main__"].__spec__, "name", "").removesuffix(".__main__")
    parsed = tyro.cli(options, args=argv, prog=f"python -m {module}" if module else None)
    configure_process()
    first = os.environ.get("RANK", "0") == "0"
    handler = logging.StreamHandler()
    handler.setFormatter(_AsFlags())
    log.addHandler(handler)
    log.setLevel(logging.INFO if first else logging.ERROR)
    try:
        with redirect_stdout(sys.stdout if first else io.StringIO()):
            command(parsed)
    except (UserError, OSError) as error:
        print(f"Error: {as_flags(str(error))}", file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        print("Error: Ran out of memory; close other programs, or use less data.", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("\nStopped. Run the same command again to go on.", file=sys.stderr)
        sys.exit(130)
    finally:
        log.removeHandler(handler)


def as_flags(message: str) -> str:
    """`message` with the library's settings, such as `data_root`, spelled as flags: --data-root."""
    return re.sub(r"`([a-z][a-z0-9_]*)`", lambda name: "--" + name[1].replace("_", "-"), message)


class _AsFlags(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return as_flags(super().format(record))


def _skip_last_collection() -> None:
    """It takes half a second. torch's compiler needs it: Triton would report its objects as leaks."""
    if "torch._dynamo" not in sys.modules:
        gc.freeze()
