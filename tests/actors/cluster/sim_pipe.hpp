#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <span>
#include <string>

namespace kvactor::test {

/// The bytes in one direction of a simulated stream, from their sending until they are received.
class SimPipe {
 public:
  using Bytes = std::span<const std::byte>;

  [[nodiscard]] std::size_t size() const { return size_; }

  void push_copy(Bytes bytes) {
    const auto copy =
        std::make_shared<std::string>(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    push_lent(std::as_bytes(std::span(*copy)), copy);
  }

  /// The bytes are read when they are popped. `owner` keeps them mapped, but not unchanged.
  void push_lent(Bytes bytes, std::shared_ptr<const void> owner) {
    if (!bytes.empty()) pieces_.push_back({bytes, std::move(owner)});
    size_ += bytes.size();
  }

  /// Fills all of `room`.
  void pop(std::span<std::byte> room) {
    size_ -= room.size();
    while (!room.empty()) {
      Bytes& front = pieces_.front().bytes;
      const std::size_t count = std::min(front.size(), room.size());
      std::memcpy(room.data(), front.data(), count);
      room = room.subspan(count);
      front = front.subspan(count);
      if (front.empty()) pieces_.pop_front();
    }
  }

  /// Drops all but so many leading bytes, and reads those that were lent for the last time.
  void keep_only(std::size_t count) {
    const auto kept = std::make_shared<std::string>(count, '\0');
    pop(std::as_writable_bytes(std::span(*kept)));
    pieces_.clear();
    size_ = 0;
    push_lent(std::as_bytes(std::span(*kept)), kept);
  }

 private:
  struct Piece {
    Bytes bytes;
    std::shared_ptr<const void> owner;
  };

  std::deque<Piece> pieces_;
  std::size_t size_ = 0;
};

}  // namespace kvactor::test
