"""The `texpr` command. Each subcommand is the function `execute` of its own module, imported only when it runs."""

import atexit
import gc
import importlib
import io
import keyword
import os
import signal
import sys
from collections.abc import Callable, Sequence

from texpr_mlir.base.errors import CompileError, LaunchError
from texpr_mlir.cli.flags import UsageError, parse_command_line

FAULT, WRONG_CALL = 1, 2


def main(words: Sequence[str] | None = None) -> int:
    # Nearly all that a command allocates lives until it ends, and looking for cycles took a tenth of its time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    return status_of(lambda: _execute(list(sys.argv[1:] if words is None else words)))


def _execute(words: list[str]) -> int:
    flags = parse_command_line(words)
    if flags.command in ("build", "explain"):  # With NumPy's idle threads, it could not fork to compile kernels.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    module = flags.command + "_" * keyword.iskeyword(flags.command)
    return importlib.import_module(f"texpr_mlir.cli.{module}").execute(flags)


def status_of(command: Callable[[], int]) -> int:
    """Runs a command, and turns what a user can cause into a message and an exit status."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # Sources are UTF-8 in any locale, and a path may hold any bytes.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        status = command()
        sys.stdout.flush()
        return status
    except (CompileError, LaunchError) as error:
        return _fail(str(error), FAULT)
    except MemoryError:
        return _fail("error: out of memory", FAULT)
    except UsageError as error:
        return _fail(f"error: {error}", WRONG_CALL)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python would try to flush it at exit.
        return 128 + signal.SIGPIPE
    except OSError as error:
        where = "" if error.filename is None else f"{error.filename}: "
        return _fail(f"error: {where}{error.strerror or error}", WRONG_CALL)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _fail(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status
