"""Checksums of weights that are in memory. They are exact, so the same on every device."""

from collections import defaultdict
from collections.abc import Iterable

import torch

# A prime, so that the rows of a weight do not line up with those that are summed.
_ROW_WORDS = 1021
_BAND_ROWS = 32


def is_readable(weight: torch.Tensor) -> bool:
    return not weight.is_meta and not hasattr(weight, "__tensor_flatten__")


def checksums(weight: torch.Tensor) -> bytes:
    """Sums of the bits by row and by column."""
    words, rest = _words(weight.detach().contiguous().view(-1).view(torch.uint8))
    return _bytes([words.sum(0), words.sum(1), rest])


def state_of(weights: Iterable[torch.Tensor]) -> object:
    """A value that differs after any write, which takes one pass over the weights.

    PyTorch's version counters are not enough: they miss `.data` and inference mode.
    """
    versions = []
    sums: dict[torch.device, list[torch.Tensor]] = defaultdict(list)
    for weight in weights:
        version = 0 if weight.is_inference() else weight._version
        versions.append((id(weight), version, weight.dtype, weight.shape, weight.stride()))
        # In memory order, so that a transposed weight is not copied.
        axes = sorted(range(weight.dim()), key=weight.stride, reverse=True)
        words, rest = _words(weight.detach().permute(axes).contiguous().view(-1).view(torch.uint8))
        sums[weight.device] += [_column_sums(words), rest] if len(words) else [rest]
    return versions, [_bytes(each) for each in sums.values()]


def _column_sums(words: torch.Tensor) -> torch.Tensor:
    """Each band of rows has its own factor, or values that swap within a column would not show."""
    bands = len(words) // _BAND_ROWS
    by_band = words[: bands * _BAND_ROWS].view(bands, _BAND_ROWS, _ROW_WORDS).sum(1)
    factors = torch.arange(3, 2 * bands + 3, 2, device=words.device)
    return by_band.mul_(factors[:, None]).sum(0) + words[bands * _BAND_ROWS :].sum(0)


def _words(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Splits bytes into whole rows of 64-bit words, and the rest."""
    rows = data.numel() // (8 * _ROW_WORDS)
    body, rest = data[: rows * 8 * _ROW_WORDS], data[rows * 8 * _ROW_WORDS :]
    if rows == 0:
        return data.new_empty((0, 0), dtype=torch.int64), rest
    aligned = body.storage_offset() % 8 == 0 and body.data_ptr() % 8 == 0
    return (body if aligned else body.clone()).view(torch.int64).view(rows, _ROW_WORDS), rest


def _bytes(flats: list[torch.Tensor]) -> bytes:
    as_bytes = [flat.view(torch.uint8) for flat in flats if flat.numel()]
    return bytes(torch.cat(as_bytes).cpu().numpy()) if as_bytes else b""
