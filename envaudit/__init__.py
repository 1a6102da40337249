"""envaudit finds conflicts in a machine's GPU and numeric libraries, proves them, and tests the fixes."""

from .version import VERSION

__version__ = VERSION

# Not from `typing`, whose import would lengthen the time in which the command cannot yet handle Ctrl-C.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from .api import *  # noqa: F403
else:

    def __getattr__(name):
        """The API loads on first use, so that the command starts without it."""
        # Python also asks here before `from . import submodule`, which must not load everything.
        if name[0].isupper() or name in (
            "new_finding",
            "new_remedy",
            "read_report",
            "scan",
            "stand_in",
            "to_json",
            "__all__",
        ):
            from importlib import import_module

            return getattr(import_module(".api", __name__), name)
        raise AttributeError(f"module 'envaudit' has no attribute {name!r}")
