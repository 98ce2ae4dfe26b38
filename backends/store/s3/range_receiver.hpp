#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "backends/http/client.hpp"

namespace kvactor::backends::store::s3 {

/// Puts the body of one ranged GET into the caller's memory. It goes by where the answer says that
/// its bytes belong, and not by what was asked, since a server may ignore or widen a range.
class RangeReceiver {
 public:
  RangeReceiver(std::uint64_t offset, std::span<const std::span<std::byte>> memory);

  [[nodiscard]] std::uint64_t size_bytes() const { return end_ - offset_; }
  /// The value of the Range header.
  [[nodiscard]] std::string range() const;

  /// Returns false once the rest of the body is of no use.
  bool receive(const http::Response& response, std::string_view piece);
  /// After a 2xx response: `checksum_mismatch` if the object ends too early, and `unreachable` if
  /// only the answer does.
  [[nodiscard]] Status verdict(const http::Response& response) const;

 private:
  std::uint64_t offset_;
  std::uint64_t end_;
  /// What is still to be filled: these spans, from `filled_` in the first.
  std::span<const std::span<std::byte>> rest_;
  std::size_t filled_ = 0;
  /// The place in the object of the body's next byte.
  std::optional<std::uint64_t> position_;
};

}  // namespace kvactor::backends::store::s3
