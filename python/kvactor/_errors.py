"""Codes, and the exceptions that carry them."""

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from ._native import StatusFields
    from ._reports import Report


class Code(enum.IntEnum):
    """What became of a call, or of one block in it. docs/api.md explains each."""

    OK = 0
    INVALID_ARGUMENT = 3
    INVALID_CONFIG = 5
    UNREACHABLE = 9
    OVERLOADED = 10
    INTERNAL_ERROR = 51
    NOT_LEADER = 56
    SDK_TIMEOUT = 100
    NO_SPACE = 106
    INVALID_ADDRESS = 107
    INVALID_BUFFERS = 108
    UNSUPPORTED_MEMORY_TYPE = 109
    FILE_IO_ERROR = 111
    CUDA_MEMCPY_ERROR = 112
    CUDA_STREAM_CREATE_ERROR = 114
    CUDA_STREAM_SYNCHRONIZE_ERROR = 115
    CUDA_STREAM_DESTROY_ERROR = 116
    CUDA_HOST_REGISTER_ERROR = 117
    MISS = 200
    CANCELLED = 201
    SHUT_DOWN = 202
    SKIPPED = 203
    ALREADY_STORED = 204
    BEING_WRITTEN = 205
    SESSION_ENDED = 206
    VOIDED = 207
    NOT_WRITTEN = 208
    OUT_OF_RESOURCES = 209
    BUFFERS_NOT_RELEASED = 210
    CHECKSUM_MISMATCH = 211
    BAD_CREDENTIAL = 212
    INCOMPATIBLE = 213
    INCOMPLETE = 214
    ALREADY_CONFIGURED = 215
    KIND_NOT_FOUND = 216

    @property
    def is_failure(self) -> bool:
        return self not in (Code.OK, Code.SKIPPED, Code.ALREADY_STORED, Code.BEING_WRITTEN)


@dataclass(frozen=True, slots=True)
class Labels:
    """The ids that identify an operation in its result, its log lines and its spans."""

    operation_id: int = 0
    external_id: int = 0
    trace_id: str = ""


@dataclass(frozen=True, slots=True)
class Status:
    """How an operation ended. It is true if the code is `OK`."""

    code: Code
    message: str = ""
    labels: Labels = Labels()

    def __bool__(self) -> bool:
        return self.code is Code.OK


class Error(Exception):
    """A call has failed. If it was about blocks, `report` says how far each got."""

    def __init__(self, status: Status, report: "Report | None" = None) -> None:
        super().__init__(f"{status.message} ({status.code.name}, {status.code.value})")
        self.code = status.code
        self.message = status.message
        self.labels = status.labels
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (Status(self.code, self.message, self.labels),), self.__dict__


class InvalidInput(Error, ValueError):
    """The arguments, the buffers or the configuration are wrong."""


class Timeout(Error, TimeoutError):
    """The operation's deadline has passed."""


_CLASSES: dict[Code, type[Error]] = {
    Code.INVALID_ARGUMENT: InvalidInput,
    Code.INVALID_CONFIG: InvalidInput,
    Code.INVALID_ADDRESS: InvalidInput,
    Code.INVALID_BUFFERS: InvalidInput,
    Code.UNSUPPORTED_MEMORY_TYPE: InvalidInput,
    Code.SDK_TIMEOUT: Timeout,
}


def status_of(fields: "StatusFields") -> Status:
    return Status(Code(fields[0]), fields[1], Labels(*fields[2:]))


def error_for(status: Status, report: "Report | None" = None) -> Error:
    return _CLASSES.get(status.code, Error)(status, report)


def raise_for(fields: "StatusFields", report: "Report | None") -> NoReturn:
    """Raises the error for a status. The extension calls this."""
    raise error_for(status_of(fields), report)


def invalid(message: str, code: Code = Code.INVALID_ARGUMENT) -> Error:
    return error_for(Status(code, message))
