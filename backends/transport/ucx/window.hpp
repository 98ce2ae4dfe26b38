#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>

#include "core/link/streams.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends::ucx {

/// One end's buffers and credits, which turn messages into a stream of bytes.
///
/// Each direction has a ring at both ends, and a byte's offset in the stream gives its place in
/// both. The sender is never more than one ring ahead of what the receiver has consumed. So every
/// message has room on arrival, and a stream whose reader is slow holds up no other.
class Window {
 public:
  static constexpr std::size_t ring_bytes = 1_MiB;
  static constexpr std::size_t memory_bytes = 2 * ring_bytes;
  /// Several messages are under way at once, and the reader begins with the first.
  static constexpr std::size_t max_message_bytes = ring_bytes / 4;

  struct Message {
    std::uint64_t offset = 0;
    /// Empty in a message that only gives credit.
    core::link::Bytes bytes;
    /// How much this end has consumed, which is the other end's credit.
    std::uint64_t consumed = 0;
  };

  explicit Window(std::span<std::byte> memory)
      : outgoing_(memory.first(ring_bytes)), incoming_(memory.subspan(ring_bytes, ring_bytes)) {}

  /// Where the next bytes to send may be copied. Empty while there is no credit.
  [[nodiscard]] std::span<std::byte> send_room() const;
  /// Queues the front of `send_room`, or bytes from elsewhere that would fit there.
  void queue(core::link::Bytes bytes);
  [[nodiscard]] bool has_message() const;
  std::optional<Message> next_message();
  /// Takes the other end's `consumed`. False if that is more than was sent.
  bool take_credit(std::uint64_t consumed);

  /// Where the bytes of a message belong. Empty if the sender had no credit for them.
  [[nodiscard]] std::span<std::byte> place_of(std::uint64_t offset, std::size_t size_bytes) const;
  /// Notes that a message's bytes are in their place. Messages may arrive in any order.
  void note_arrival(std::uint64_t offset, std::size_t size_bytes);
  /// The next bytes to read, up to the ring's end.
  [[nodiscard]] core::link::Bytes readable() const;
  void consume(std::size_t size_bytes) { consumed_ += size_bytes; }

 private:
  std::span<std::byte> outgoing_;
  std::deque<Message> queued_;
  std::uint64_t taken_ = 0;
  std::uint64_t consumed_there_ = 0;

  std::span<std::byte> incoming_;
  /// The starts and ends of the messages that have overtaken another.
  std::map<std::uint64_t, std::uint64_t> early_;
  std::uint64_t arrived_ = 0;
  std::uint64_t consumed_ = 0;
  /// The last `consumed` that was put in a message.
  std::uint64_t reported_ = 0;
};

}  // namespace kvactor::backends::ucx
