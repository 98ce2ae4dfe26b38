#pragma once

#include <array>
#include <cstddef>

#include "python/native/values.hpp"

namespace kvactor::python {

/// What is known about the arrays behind some buffers: the fields of `kvactor._buffers.Arrays`.
struct Arrays {
  /// While this lives, the memory stays valid.
  Reference owner;
  bool read_only = false;
  bool overlap = false;
  /// A `kvactor._streams.GpuMemory` that `owner` keeps alive, or null if all is CPU memory.
  nb::handle on_gpus{};
};

/// What a `kvactor.Buffers` holds.
struct CallerMemory {
  Buffers buffers;
  Arrays arrays;

  [[nodiscard]] std::array<PyObject*, 1> references() const { return {arrays.owner.ptr()}; }
};

/// Converts the `buffers` argument of a save or a write of this many blocks.
CallerMemory source_of(nb::handle given, std::size_t blocks);
/// Converts the `buffers` argument of a load, and refuses memory that a load cannot fill.
CallerMemory destination_of(nb::handle given, std::size_t blocks, const Options& options);

}  // namespace kvactor::python
