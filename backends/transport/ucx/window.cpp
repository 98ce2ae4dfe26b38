#include "backends/transport/ucx/window.hpp"

#include <algorithm>

namespace kvactor::backends::ucx {
namespace {

/// The part of a ring from this offset of the stream on, as far as the ring's end allows.
std::span<std::byte> stretch_of(std::span<std::byte> ring, std::uint64_t offset,
                                std::uint64_t size_bytes) {
  const auto rest = ring.subspan(offset % ring.size());
  return rest.first(std::min<std::uint64_t>(rest.size(), size_bytes));
}

}  // namespace

std::span<std::byte> Window::send_room() const {
  return stretch_of(outgoing_, taken_, consumed_there_ + ring_bytes - taken_);
}

void Window::queue(core::link::Bytes bytes) {
  while (!bytes.empty()) {
    Message* last = queued_.empty() ? nullptr : &queued_.back();
    if (last == nullptr || last->bytes.data() + last->bytes.size() != bytes.data() ||
        last->bytes.size() == max_message_bytes || taken_ % ring_bytes == 0) {
      last = &queued_.emplace_back(Message{taken_, bytes.first(0), 0});
    }
    const std::size_t added = std::min(bytes.size(), max_message_bytes - last->bytes.size());
    last->bytes = {last->bytes.data(), last->bytes.size() + added};
    taken_ += added;
    bytes = bytes.subspan(added);
  }
}

bool Window::has_message() const {
  return !queued_.empty() || consumed_ - reported_ >= max_message_bytes;
}

std::optional<Window::Message> Window::next_message() {
  if (!has_message()) return std::nullopt;
  Message message;
  if (!queued_.empty()) {
    message = queued_.front();
    queued_.pop_front();
  }
  message.consumed = reported_ = consumed_;
  return message;
}

bool Window::take_credit(std::uint64_t consumed) {
  if (consumed > (queued_.empty() ? taken_ : queued_.front().offset)) return false;
  consumed_there_ = std::max(consumed_there_, consumed);
  return true;
}

std::span<std::byte> Window::place_of(std::uint64_t offset, std::size_t size_bytes) const {
  const std::uint64_t limit = reported_ + ring_bytes;
  if (offset < arrived_ || offset >= limit) return {};
  const auto room = stretch_of(incoming_, offset, limit - offset);
  return room.first(size_bytes <= room.size() ? size_bytes : 0);
}

void Window::note_arrival(std::uint64_t offset, std::size_t size_bytes) {
  early_[offset] = offset + size_bytes;
  while (!early_.empty() && early_.begin()->first <= arrived_) {
    arrived_ = std::max(arrived_, early_.begin()->second);
    early_.erase(early_.begin());
  }
}

core::link::Bytes Window::readable() const {
  return stretch_of(incoming_, consumed_, arrived_ - consumed_);
}

}  // namespace kvactor::backends::ucx
