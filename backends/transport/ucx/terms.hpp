#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kvactor::backends::ucx {

/// Names one end of a stream. It is random and is told only to the other end, inside TLS, so that
/// nobody else can address a message to the stream.
using StreamId = std::array<std::uint64_t, 2>;

/// What one end of a new stream tells the other.
struct Terms {
  /// UCX's major and minor version.
  std::string version;
  StreamId stream{};
  /// The address of the node's worker.
  std::string worker;
};

std::string encode_terms(const Terms& terms);
std::optional<Terms> decode_terms(std::string_view text);

}  // namespace kvactor::backends::ucx
