"""`--debug`: a log of each canary and each decision, on standard error."""

import logging

from ..report.credentials import mask
from ..report.words import printable


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(mask(super().format(record)))


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(relativeCreated)6d ms %(module)s: %(message)s"))
    logger = logging.getLogger("envaudit")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
