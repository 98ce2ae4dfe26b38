#include "backends/transport/ucx/channel.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

namespace kvactor::backends::ucx {
namespace {

/// Copying fewer bytes than these costs less than a message of their own.
constexpr std::size_t min_lent_bytes = 16_KiB;

class RdmaStream final : public core::link::Stream {
 public:
  RdmaStream(std::shared_ptr<Channel> channel, const Stream& lifeline)
      : channel_(std::move(channel)), peer_(lifeline.peer()), address_(lifeline.address()) {}
  RdmaStream(const RdmaStream&) = delete;
  RdmaStream& operator=(const RdmaStream&) = delete;
  ~RdmaStream() override { channel_->close(); }

  [[nodiscard]] core::link::Path path() const override { return core::link::Path::rdma; }
  [[nodiscard]] core::cluster::NodeId peer() const override { return peer_; }
  [[nodiscard]] std::string address() const override { return address_; }

  Result<std::size_t> send(std::span<const core::link::Bytes> stretches, bool) override {
    return channel_->send(stretches);
  }
  Result<std::size_t> lend(core::link::Bytes in_pool, bool) override {
    return channel_->lend(in_pool);
  }
  Result<std::size_t> receive(std::span<std::byte> room) override {
    return channel_->receive(room);
  }
  void when_readable(Ready ready) override { channel_->when_readable(std::move(ready)); }
  void when_writable(Ready ready) override { channel_->when_writable(std::move(ready)); }

 private:
  std::shared_ptr<Channel> channel_;
  core::cluster::NodeId peer_;
  std::string address_;
};

}  // namespace

Channel::Channel(std::shared_ptr<const Registered> buffer, Bytes pool, std::function<void()> notify)
    : buffer_(std::move(buffer)),
      pool_(pool),
      notify_(std::move(notify)),
      window_(buffer_->bytes) {}

template <class Change>
void Channel::update(Change change) {
  // A callback may own the stream, so the last hold on it must not end under the lock.
  std::shared_ptr<Callbacks> due;
  {
    const std::lock_guard lock(mutex_);
    change();
    due = dispatch_due_callbacks();
    if ((status_ && !window_.has_message()) || std::exchange(has_notified_, true)) return;
  }
  notify_();
}

std::shared_ptr<Channel::Callbacks> Channel::dispatch_due_callbacks() {
  const bool may_read = on_readable_ && (!status_ || !window_.readable().empty());
  const bool may_write = on_writable_ && (!status_ || !window_.send_room().empty());
  if (lifeline_ == nullptr || (!may_read && !may_write)) return nullptr;

  std::shared_ptr<Callbacks> due = dispatched_.lock();
  if (due == nullptr) {
    dispatched_ = due = std::make_shared<Callbacks>();
    // An idle socket is always writable, so this only changes threads.
    lifeline_->when_writable([weak = weak_from_this(), due] {
      if (const auto channel = weak.lock()) {
        const std::lock_guard lock(channel->mutex_);
        channel->dispatched_.reset();
      }
      for (const Stream::Ready& ready : std::exchange(*due, {})) ready();
    });
  }
  if (may_read) due->push_back(std::exchange(on_readable_, nullptr));
  if (may_write) due->push_back(std::exchange(on_writable_, nullptr));
  return due;
}

std::unique_ptr<Channel::Stream> Channel::open_stream(std::unique_ptr<Stream> lifeline) {
  auto stream = std::make_unique<RdmaStream>(shared_from_this(), *lifeline);
  update([&] {
    lifeline_ = std::move(lifeline);
    watch_lifeline();
  });
  return stream;
}

void Channel::check_lifeline() {
  if (lifeline_ == nullptr || !status_) return;
  std::byte stray{};
  const auto received = lifeline_->receive({&stray, 1});
  if (!received) {
    status_ = received.status();
  } else if (*received != 0) {
    status_ = {Code::unreachable, "bytes came over TCP beside an RDMA stream"};
  }
}

void Channel::watch_lifeline() {
  check_lifeline();
  if (lifeline_ == nullptr || !status_) return;
  lifeline_->when_readable([weak = weak_from_this()] {
    if (const auto channel = weak.lock()) channel->update([&] { channel->watch_lifeline(); });
  });
}

Result<std::span<std::byte>> Channel::send_room() const {
  const std::lock_guard lock(mutex_);
  return {status_, window_.send_room()};
}

Result<std::size_t> Channel::send(std::span<const Bytes> stretches) {
  const auto room = send_room();
  if (!room) return room.status();
  std::size_t taken = 0;
  for (const Bytes stretch : stretches) {
    const std::size_t size_bytes = std::min(stretch.size(), room->size() - taken);
    if (size_bytes != 0) std::memcpy(room->data() + taken, stretch.data(), size_bytes);
    taken += size_bytes;
  }
  update([&] { window_.queue(room->first(taken)); });
  return taken;
}

Result<std::size_t> Channel::lend(Bytes in_pool) {
  if (in_pool.size() < min_lent_bytes || !contains(pool_, in_pool)) return send({&in_pool, 1});
  const auto room = send_room();
  if (!room) return room.status();
  const std::size_t taken = std::min(in_pool.size(), room->size());
  update([&] { window_.queue(in_pool.first(taken)); });
  return taken;
}

Result<std::size_t> Channel::receive(std::span<std::byte> room) {
  Bytes arrived;
  Status status;
  update([&] {
    const Bytes readable = window_.readable();
    // A sender that has closed reuses what it had lent, although its device may still read that.
    if (trusted_bytes_ == 0 && !readable.empty()) {
      check_lifeline();
      if (status_) trusted_bytes_ = readable.size();
    }
    arrived = readable.first(trusted_bytes_);
    status = status_;
  });
  if (arrived.empty()) return {status, 0};
  const std::size_t size_bytes = std::min(arrived.size(), room.size());
  if (size_bytes != 0) std::memcpy(room.data(), arrived.data(), size_bytes);
  update([&] {
    window_.consume(size_bytes);
    trusted_bytes_ -= size_bytes;
  });
  return size_bytes;
}

void Channel::when_readable(Stream::Ready ready) {
  update([&] { on_readable_.swap(ready); });
}

void Channel::when_writable(Stream::Ready ready) {
  update([&] { on_writable_.swap(ready); });
}

void Channel::close() {
  // These are destroyed outside the lock.
  std::unique_ptr<Stream> lifeline;
  Stream::Ready on_readable;
  Stream::Ready on_writable;
  update([&] {
    lifeline.swap(lifeline_);
    on_readable.swap(on_readable_);
    on_writable.swap(on_writable_);
    if (status_) status_ = {Code::unreachable, "the stream was closed"};
  });
}

std::optional<Window::Message> Channel::next_message() {
  const std::lock_guard lock(mutex_);
  auto message = status_ ? window_.next_message() : std::nullopt;
  has_notified_ = message.has_value() || !status_;
  return message;
}

std::span<std::byte> Channel::admit(std::uint64_t offset, std::size_t size_bytes,
                                    std::uint64_t consumed) {
  std::span<std::byte> place;
  update([&] {
    if (!status_) return;
    place = window_.place_of(offset, size_bytes);
    if (window_.take_credit(consumed) && place.size() == size_bytes) return;
    place = {};
    status_ = {Code::unreachable, "an RDMA message did not fit the stream's window"};
  });
  return place;
}

void Channel::note_arrival(std::uint64_t offset, std::size_t size_bytes) {
  update([&] {
    if (status_) window_.note_arrival(offset, size_bytes);
  });
}

void Channel::fail(const std::string& cause) {
  update([&] {
    if (status_) status_ = {Code::unreachable, cause};
  });
}

Status Channel::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

std::size_t Channel::readable_bytes() const {
  const std::lock_guard lock(mutex_);
  return window_.readable().size();
}

}  // namespace kvactor::backends::ucx
