"""Keeps this package's descriptors apart from the standard streams."""

import fcntl
import os


def above_stdio(descriptor: int) -> int:
    """Moves a new descriptor above 2. With a closed stream's number it would get that text."""
    if descriptor > 2:
        return descriptor
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(descriptor)
