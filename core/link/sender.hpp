#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "core/link/payload.hpp"
#include "core/link/streams.hpp"

namespace kvactor::core::link {

/// Writes messages and payloads to a stream, in order, and as far as the stream takes them.
class Sender {
 public:
  /// Called from within `write`, once the stream has taken the message and its payload.
  using Sent = std::function<void()>;

  explicit Sender(Stream& stream) : stream_(stream) {}

  /// The message may be empty, and the other two null.
  void add(const std::string& message, PayloadPointer payload, Sent sent);
  /// Stops once it has written about `budget_bytes`. Returns whether all is on its way. If not, it
  /// must be called again when the stream is writable. A failure is final.
  Result<bool> write(std::uint64_t budget_bytes);

  [[nodiscard]] bool is_idle() const { return queue_.empty() && is_flushed_; }
  [[nodiscard]] std::size_t queued() const { return queue_.size(); }
  /// All that the stream has taken, and the share of that which was payload.
  [[nodiscard]] std::uint64_t stream_bytes() const { return stream_bytes_; }
  [[nodiscard]] std::uint64_t payload_bytes() const { return payload_bytes_; }

 private:
  struct Outgoing {
    /// The frames that come before the payload's next bytes.
    std::string frames;
    PayloadPointer payload;
    Sent sent;
    Payload::Cursor next{};
    /// How many bytes from `next` on the checksums so far cover.
    std::uint64_t covered_bytes = 0;
  };

  void cover_next_pieces(Outgoing& out);
  Result<std::size_t> write_some(Outgoing& out);
  void gather(const Outgoing& out, std::uint64_t limit_bytes);

  Stream& stream_;
  std::deque<Outgoing> queue_;
  bool is_flushed_ = true;
  std::vector<Bytes> stretches_;
  std::uint64_t stream_bytes_ = 0;
  std::uint64_t payload_bytes_ = 0;
};

}  // namespace kvactor::core::link
