"""Holds back one message of another library's logger."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def not_logging(logger: str, text: str) -> Iterator[None]:
    """Inside the block, drop the records of that logger that contain ``text``."""

    def is_other(record: logging.LogRecord) -> bool:
        return text not in record.getMessage()

    logging.getLogger(logger).addFilter(is_other)
    try:
        yield
    finally:
        logging.getLogger(logger).removeFilter(is_other)
