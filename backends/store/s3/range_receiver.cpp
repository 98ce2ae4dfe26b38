#include "backends/store/s3/range_receiver.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

namespace kvactor::backends::store::s3 {
namespace {

/// What a response says of its body.
struct Extent {
  std::optional<std::uint64_t> first;
  std::optional<std::uint64_t> object_bytes;
};

std::optional<std::uint64_t> number_in(const std::string& text) {
  std::uint64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? std::optional(number) : std::nullopt;
}

Extent extent_of(const http::Response& response) {
  const std::string range = response.header("content-range");
  if (range.empty() && response.status == 200) {
    return {0, number_in(response.header("content-length"))};
  }
  // It is "bytes FIRST-LAST/SIZE", and SIZE may be "*".
  const std::vector<std::string> words = absl::StrSplit(range, absl::ByAnyChar(" -/"));
  if (words.size() != 4 || words[0] != "bytes") return {};
  return {number_in(words[1]), number_in(words[3])};
}

}  // namespace

RangeReceiver::RangeReceiver(std::uint64_t offset, std::span<const std::span<std::byte>> memory)
    : offset_(offset), end_(offset), rest_(memory) {
  for (const auto& span : memory) end_ += span.size();
}

std::string RangeReceiver::range() const {
  // HTTP has no empty range.
  return fmt::format("bytes={}-{}", offset_, std::max(end_, offset_ + 1) - 1);
}

bool RangeReceiver::receive(const http::Response& response, std::string_view piece) {
  if (!position_) {
    const Extent extent = extent_of(response);
    if (!extent.first || *extent.first > offset_) return false;
    position_ = extent.first;
  }
  const std::uint64_t early = offset_ - std::min(offset_, *position_);
  *position_ += piece.size();
  piece.remove_prefix(std::min<std::uint64_t>(early, piece.size()));
  while (!piece.empty() && !rest_.empty()) {
    const std::span<std::byte> room = rest_.front().subspan(filled_);
    const std::size_t taken = std::min(room.size(), piece.size());
    if (taken > 0) std::memcpy(room.data(), piece.data(), taken);
    piece.remove_prefix(taken);
    filled_ += taken;
    if (taken == room.size()) {
      rest_ = rest_.subspan(1);
      filled_ = 0;
    }
  }
  return piece.empty();
}

Status RangeReceiver::verdict(const http::Response& response) const {
  if (size_bytes() == 0 || position_.value_or(0) >= end_) return {};
  const Extent extent = extent_of(response);
  if (extent.object_bytes && *extent.object_bytes < end_) {
    return {Code::checksum_mismatch, "the object ends too early"};
  }
  return {Code::unreachable, "its answer does not have the range that was asked for"};
}

}  // namespace kvactor::backends::store::s3
