"""One JSON object a line, on stderr."""

import logging

from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    skipped = [*RESERVED_ATTRS, "settings", "k8s_skip", "k8s_ref"]  # kopf's, and not for printing
    names = {"levelname": "level", "name": "logger"}
    handler.setFormatter(
        JsonFormatter(
            "%(levelname)s %(name)s %(message)s",
            rename_fields=names,
            timestamp="time",
            reserved_attrs=skipped,
        )
    )
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    if level != "debug":
        logging.getLogger("kopf.objects").setLevel(logging.WARNING)  # it notes every event that it handles
        handler.addFilter(_shorten_kopf_errors)


def _shorten_kopf_errors(record: logging.LogRecord) -> bool:
    """They are the API server's failures, and the message names each. A handler's own bug keeps its trace."""
    if record.name.startswith("kopf._"):
        record.exc_info = None
    return True
