#pragma once

#include <cstdint>

#include <absl/container/inlined_vector.h>

#include "core/model/item.hpp"
#include "kvactor/units.hpp"

namespace kvactor::core {

/// How the stored bytes of a part encode the bytes that the caller saved.
enum class Codec : std::uint8_t { raw };

/// The CRC32C of each piece of a part's stored bytes.
using Checksums = absl::InlinedVector<std::uint32_t, 4>;

/// Describes the stored bytes of one part. It is the same in every tier that has a copy of them.
struct PartDescriptor {
  /// Each piece of this size has a checksum of its own. The last piece may be shorter.
  static constexpr std::uint64_t piece_bytes = 64_KiB;

  /// The write that made the part.
  WriteId owner = 0;
  std::uint64_t size_bytes = 0;
  Codec codec = Codec::raw;
  /// Empty until a tier needs them. They are computed once, and then travel with the part.
  Checksums checksums{};

  /// How many checksums the part has once they are computed.
  [[nodiscard]] std::uint64_t pieces() const {
    return (size_bytes + piece_bytes - 1) / piece_bytes;
  }

  friend bool operator==(const PartDescriptor&, const PartDescriptor&) = default;
};

}  // namespace kvactor::core
