"""The start of the command, and `python -m envaudit`."""

_INTERRUPTED = 130


def main() -> None:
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
