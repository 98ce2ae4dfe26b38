"""Orders a copy behind the work that the caller's array libraries have queued on a GPU.

Without `after`, the runtime waits for the default stream of each GPU. That does not cover a
library's side streams, so the default stream is first made to wait for them. The host never waits.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ._arrays import CPU, View, export

# DLPack's number for CUDA's default stream.
_DEFAULT_STREAM = 1
# These have one current stream for each GPU, so none of their arrays has to be asked.
_KNOWN_LIBRARIES = ("cupy", "torch")


class GpuMemory(NamedTuple):
    """The part of some buffers that is on GPUs."""

    gpus: Sequence[int]
    other_arrays: Sequence[Any] = ()
    """Arrays of other libraries, each of which may have a stream of its own."""

    def order_default_streams(self) -> None:
        """Makes each GPU's default stream wait for this thread's current streams on that GPU."""
        torch_cuda, cupy_cuda = sys.modules.get("torch.cuda"), sys.modules.get("cupy.cuda")
        for gpu in self.gpus:
            if torch_cuda is not None:
                _wait_for_torch(torch_cuda, gpu)
            if cupy_cuda is not None:
                _wait_for_cupy(cupy_cuda, gpu)
        for array in self.other_arrays:
            # DLPack obliges an array to order its pending work before the stream that it is given.
            export(array, stream=_DEFAULT_STREAM)


def gpu_memory_of(views: Iterable[View]) -> GpuMemory | None:
    on_gpus = [view for view in views if view.place != CPU]
    if not on_gpus:
        return None
    others = [view.array for view in on_gpus if not _is_of_a_known_library(view.array)]
    return GpuMemory(sorted({view.place for view in on_gpus}), others)


def _is_of_a_known_library(array: object) -> bool:
    return any(
        kind.__module__.partition(".")[0] in _KNOWN_LIBRARIES for kind in type(array).__mro__
    )


# In both functions, a GPU that does not exist is left for the runtime to refuse. A stream that is
# capturing a graph runs nothing, and a wait for it would ruin the capture.


def _wait_for_torch(cuda: Any, gpu: int) -> None:
    if not cuda.is_initialized() or gpu >= cuda.device_count():
        return
    current, default = cuda.current_stream(gpu), cuda.default_stream(gpu)
    if current != default:
        with cuda.device(gpu):
            if not cuda.is_current_stream_capturing():
                default.wait_stream(current)


def _wait_for_cupy(cuda: Any, gpu: int) -> None:
    if not cuda.is_available() or gpu >= cuda.runtime.getDeviceCount():
        return
    current = cuda.get_current_stream(gpu)
    if current.ptr != 0:
        with cuda.Device(gpu):
            if not current.is_capturing():
                cuda.Stream.null.wait_event(current.record())
