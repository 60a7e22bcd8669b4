"""The `omada` command. Each subcommand is a module here with `main(argv) -> int`."""

import contextlib
import gc
import importlib
import io
import logging
import os
import stat
import sys
import warnings
from collections.abc import Sequence

from omada_jax.errors import (
    Stopped,
    Unavailable,
    Unfit,
    UserError,
    is_out_of_memory,
    unknown_choice,
)

# EX_TEMPFAIL: a launcher that sees it should run the same command again.
STOPPED_STATUS = 75
# EX_UNAVAILABLE, for the launcher of a pod: a few more tries are worth their cost.
UNAVAILABLE_STATUS = 69
# A check failed. Running the same command again would fail it again.
UNFIT_STATUS = 3
# What a shell reports for a program that SIGPIPE has ended.
_BROKEN_PIPE_STATUS = 141

COMMANDS = {
    "label": "Label a folder of photos in the browser, until the model can keep a promise",
    "suggest": "Choose the photos to label next, for scripts and other tools",
    "review": "Check an audit, answers, spot checks or unfamiliar photos in the browser",
    "train": "Train on a folder of photos, or run every phase of a config; resumes",
    "compare": "Say which differences are more than noise: of methods × seeds, or of two models",
    "check": "Read a data set and report its classes, counts and problems",
    "audit": "List likely wrong labels, near copies and outliers in a run's data",
    "score": "Measure accuracy and calibration: of any predictions, or of a model on images",
    "export": "Write a bundle that predicts without the run, with ONNX and StableHLO",
    "predict": "Label image files, from a run or a bundle",
    "calibrate": "Fit a decision that keeps a promise: when to answer, when to ask a person",
    "decide": "Apply a decision to any model's predictions",
    "serve": "Answer photos over HTTP, from a bundle",
    "monitor": "Say from spot checks whether a promised error rate still holds",
    "explain": "Show where a model looked, and the training images most alike",
    "cache": "Show where the cache is and how large, or clear it",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand and returns its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    _make_any_text_printable()
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_usage())
        return 0 if arguments else 2
    name, *rest = arguments
    _show_messages()
    # Imports and tracing make millions of small objects, which Python would keep scanning.
    gc.set_threshold(50_000)
    try:
        if name not in COMMANDS:
            raise unknown_choice("command", name, COMMANDS)
        # Imported late, so that commands which need no JAX start without it.
        status: int = importlib.import_module(f"{__name__}.{name}").main(rest)
        sys.stdout.flush()
        return status
    except (UserError, OSError) as error:
        if isinstance(error, BrokenPipeError) and _prints_to_pipe():
            # A reader such as `head` has had enough. Python would flush once more as it ends.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _BROKEN_PIPE_STATUS
        print(f"error: {error}", file=sys.stderr)
        if isinstance(error, Unfit):
            return UNFIT_STATUS
        is_launched = "--distributed" in rest
        return UNAVAILABLE_STATUS if isinstance(error, Unavailable) and is_launched else 1
    except (RuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        print(
            "error: The device ran out of memory. End other programs on it, lower a run's "
            "evaluation.batch_size or data.image_size, or set JAX_PLATFORMS=cpu.",
            file=sys.stderr,
        )
        return 1
    except Stopped as stop:
        print(stop, file=sys.stderr)
        return STOPPED_STATUS
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


def _make_any_text_printable() -> None:
    """Windows gives files and pipes a code page such as cp1252, which lacks most letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            # A file's name need not be valid text in any encoding.
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")


def _prints_to_pipe() -> bool:
    with contextlib.suppress(OSError):
        return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return False


def _usage() -> str:
    rows = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    return f"usage: omada COMMAND [options]\n\n{rows}\n\nEach command has --help."


class _MessageHandler(logging.Handler):
    """Prints between progress bars, to whatever standard error is at the time."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def _show_messages() -> None:
    logger = logging.getLogger("omada_jax")
    if not any(isinstance(handler, _MessageHandler) for handler in logger.handlers):
        logger.addHandler(_MessageHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # JAX would say this of every program if the cache is read-only, and it only costs seconds.
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
