#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/disk/format.hpp"
#include "core/link/streams.hpp"
#include "kvactor/units.hpp"

// What a link's stream carries. A message may be followed by a payload, and the protocol says when:
//
//     [header][message]   [header][checksums][their pieces]   [header][checksums][their pieces] ...
//
// Over TLS a payload is only its bytes. The sender chooses how many pieces each frame of checksums
// covers, so the receiver may cut the same bytes into other payloads than the sender did.

namespace kvactor::core::link {

/// Enough for the longest chain that the eviction policy hears of, and a batch of items.
inline constexpr std::uint32_t max_frame_bytes = 4_MiB;
/// What is checksummed, sent or received at a time. It stays in a core's cache in between.
inline constexpr std::uint64_t chunk_bytes = 256_KiB;
inline constexpr std::size_t chunk_pieces = 256;

struct FrameHeader {
  enum class Kind : std::uint32_t { message = 1, checksums = 2 };

  Kind kind = Kind::message;
  std::uint32_t body_bytes = 0;
  std::uint32_t body_checksum = 0;
  /// The checksum of the fields above. With it, a damaged length is never waited for.
  std::uint32_t seal = 0;

  [[nodiscard]] std::uint32_t expected_seal() const {
    return disk::checksum(std::as_bytes(std::span(this, 1)).first(offsetof(FrameHeader, seal)));
  }
};

inline void append_frame(std::string& to, FrameHeader::Kind kind, Bytes body) {
  FrameHeader header{kind, static_cast<std::uint32_t>(body.size()), disk::checksum(body)};
  header.seal = header.expected_seal();
  to.append(reinterpret_cast<const char*>(&header), sizeof header);
  to.append(reinterpret_cast<const char*>(body.data()), body.size());
}

}  // namespace kvactor::core::link
