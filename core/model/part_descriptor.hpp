#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include <absl/container/inlined_vector.h>

#include "core/model/item.hpp"
#include "kvactor/units.hpp"

namespace kvactor::core {

/// How the stored bytes of a part encode the bytes that the caller saved.
enum class Codec : std::uint8_t { raw };

/// The CRC32C of each piece of a part's stored bytes.
using Checksums = absl::InlinedVector<std::uint32_t, 4>;

/// A time of day, which unlike `Time` means the same on other hosts and after a restart.
using WallTime = std::chrono::sys_time<Duration>;
using WallClock = std::function<WallTime()>;

/// Identifies a tenant in every tier and on every node.
using TenantId = std::uint64_t;
inline constexpr TenantId no_tenant = 0;

/// When a part was first saved, and for whom. Every copy of the part keeps this.
struct Origin {
  /// The start of 1970 stands for a time that is not known yet.
  WallTime saved_at{};
  TenantId tenant = no_tenant;

  friend bool operator==(const Origin&, const Origin&) = default;
};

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
  /// See `Origin`.
  WallTime saved_at{};
  TenantId tenant = no_tenant;

  [[nodiscard]] Origin origin() const { return {saved_at, tenant}; }
  /// How many checksums the part has once they are computed.
  [[nodiscard]] std::uint64_t pieces() const {
    return (size_bytes + piece_bytes - 1) / piece_bytes;
  }

  friend bool operator==(const PartDescriptor&, const PartDescriptor&) = default;
};

}  // namespace kvactor::core
