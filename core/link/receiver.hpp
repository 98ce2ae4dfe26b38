#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "core/devices/host.hpp"
#include "core/link/frame.hpp"
#include "core/link/payload.hpp"

namespace kvactor::core::link {

/// Reads messages and payloads from a stream. Every byte comes into a small buffer first, and is
/// copied out only once its checksum has matched.
///
/// A call that gives nothing needs more bytes, unless `failure` is set, which is final.
class Receiver {
 public:
  Receiver(Stream& stream, std::shared_ptr<Copier> copier)
      : stream_(stream), copier_(std::move(copier)) {}

  /// Lets the next calls take about so much from the stream. They use what is buffered regardless.
  void allow(std::uint64_t budget_bytes) { allowed_until_ = stream_bytes_ + budget_bytes; }

  /// The bytes are valid until the next call.
  std::optional<Bytes> read_message();
  /// Returns whether the payload is complete. Until it is, every call must be for the same one.
  bool read_payload(Payload& payload);
  /// Drops whatever arrives.
  void discard();

  /// A damaged frame is `checksum_mismatch`.
  [[nodiscard]] const Status& failure() const { return failure_; }
  /// The bytes that have come from the stream, and have not been used yet.
  [[nodiscard]] std::uint64_t buffered_bytes() const { return end_ - begin_; }
  /// All that has come from the stream, and the share of that which was payload.
  [[nodiscard]] std::uint64_t stream_bytes() const { return stream_bytes_; }
  [[nodiscard]] std::uint64_t payload_bytes() const { return payload_bytes_; }

 private:
  /// Whether the buffer has so many bytes, after taking from the stream what it can.
  bool fill(std::size_t size_bytes);
  [[nodiscard]] Bytes buffered() const { return Bytes(buffer_).subspan(begin_, end_ - begin_); }
  std::optional<Bytes> read_frame(FrameHeader::Kind kind);
  bool read_checksums();
  void take_chunk(Payload& payload, std::uint64_t size_bytes);
  bool check(Payload& payload, Bytes piece);

  Stream& stream_;
  const std::shared_ptr<Copier> copier_;
  std::vector<std::byte> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  /// The checksums of the next pieces.
  std::deque<std::uint32_t> expected_;
  Payload::Cursor next_;
  std::vector<Run> runs_;
  std::uint64_t stream_bytes_ = 0;
  std::uint64_t payload_bytes_ = 0;
  std::uint64_t allowed_until_ = 0;
  Status failure_;
};

}  // namespace kvactor::core::link
