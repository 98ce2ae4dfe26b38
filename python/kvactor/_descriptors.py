"""Keeps this package's descriptors apart from the standard streams."""

import fcntl
import os


def above_stdio(descriptor: int) -> int:
    """Takes over a new descriptor. One in a closed stream's place would get that stream's text."""
    if descriptor > 2:
        return descriptor
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(descriptor)
