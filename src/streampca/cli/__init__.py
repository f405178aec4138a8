"""The command line: parse, call, print. NumPy is not imported until a command runs, so help is instant."""

import sys
from collections.abc import Sequence

from streampca.cli.parser import parse
from streampca.cli.terminal import Terminal
from streampca.errors import StreamPCAError, UsageError
from streampca.system.signals import run_stoppably


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The exit status is 0, 1 for a data or disk problem, or 2 for a usage error."""
    words = sys.argv[1:] if argv is None else argv
    terminal = Terminal(words)
    try:
        command, keywords = parse(words)
        with terminal.showing_logs():
            run_stoppably(lambda: command(terminal.result, **keywords), terminal.message)
    except (StreamPCAError, OSError) as error:
        terminal.message(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        terminal.message("error: this machine ran out of memory: give --memory a size that it has free")
        return 1
    except Exception:
        terminal.traceback()
        return 1
    return 0
