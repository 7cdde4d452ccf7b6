"""One line for each event, on standard error: aligned text in a terminal, JSON anywhere else."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure() -> None:
    # Both forms escape values, so text from a trace can neither forge a line nor steer the terminal.
    renderers: list[Processor] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    if sys.stderr.isatty():
        plain = structlog.dev.plain_traceback
        renderers = [structlog.dev.ConsoleRenderer(repr_native_str=True, sort_keys=False, exception_formatter=plain)]
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
