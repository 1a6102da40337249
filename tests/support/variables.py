"""The variables of a child process."""

import os


def environment(changes=None):
    """This process's variables with some changed, or unset where the value is None."""
    merged = {**os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}
