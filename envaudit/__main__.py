"""The start of the command, and `python -m envaudit`."""

import atexit
import gc

_INTERRUPTED = 130


def main() -> None:
    # A scan keeps nearly all that it builds, so collections, and the last of all, only cost time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Most of the start-up time goes into imports, so Ctrl-C has to be handled around them too.
    try:
        from .startup import isolate

        isolate()
        from .cli import app

        app.main()
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None


if __name__ == "__main__":
    main()
