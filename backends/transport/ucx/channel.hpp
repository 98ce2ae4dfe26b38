#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "backends/transport/ucx/context.hpp"
#include "backends/transport/ucx/window.hpp"
#include "core/link/streams.hpp"

namespace kvactor::backends::ucx {

/// The state of one RDMA stream, which its user and UCX's thread share. It never calls UCX.
///
/// The TCP stream on which the ends met stays open as a lifeline. It carries nothing, and its
/// closing says that the other end is gone. `Ready` callbacks run on the lifeline's thread, so the
/// user's copies and checksums never hold up UCX.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  using Stream = core::link::Stream;
  using Bytes = core::link::Bytes;

  /// `pool` is the registered memory that may be lent. `notify` tells UCX's thread that there are
  /// messages to send, or that the channel has failed. Any thread may call it.
  Channel(std::shared_ptr<const Registered> buffer, Bytes pool, std::function<void()> notify);

  /// Returns the stream whose calls go to this channel.
  std::unique_ptr<Stream> open_stream(std::unique_ptr<Stream> lifeline);

  // These work as in `Stream`, for one thread at a time.
  Result<std::size_t> send(std::span<const Bytes> stretches);
  Result<std::size_t> lend(Bytes in_pool);
  Result<std::size_t> receive(std::span<std::byte> room);
  void when_readable(Stream::Ready ready);
  void when_writable(Stream::Ready ready);
  /// Closes the lifeline, and drops the callbacks.
  void close();

  // These are for UCX's thread, and work as in `Window`.
  std::optional<Window::Message> next_message();
  /// Takes a message's credit, and returns where its bytes belong. A message that breaks the
  /// window's rules fails the channel, and has no place.
  std::span<std::byte> admit(std::uint64_t offset, std::size_t size_bytes, std::uint64_t consumed);
  void note_arrival(std::uint64_t offset, std::size_t size_bytes);
  [[nodiscard]] const Registered& buffer() const { return *buffer_; }

  /// The first failure is final. What has arrived and has not been read may be lost.
  void fail(const std::string& cause);
  Status status() const;
  [[nodiscard]] std::size_t readable_bytes() const;

 private:
  using Callbacks = std::vector<Stream::Ready>;

  /// Runs `change` under the lock, and then tells the user and UCX's thread what they wait for.
  template <class Change>
  void update(Change change);
  std::shared_ptr<Callbacks> dispatch_due_callbacks();
  Result<std::span<std::byte>> send_room() const;
  void check_lifeline();
  void watch_lifeline();

  const std::shared_ptr<const Registered> buffer_;
  const Bytes pool_;
  const std::function<void()> notify_;

  mutable std::mutex mutex_;
  Window window_;
  /// How many of the readable bytes had arrived when the lifeline was last found open.
  std::size_t trusted_bytes_ = 0;
  Status status_;
  bool has_notified_ = false;
  std::unique_ptr<Stream> lifeline_;
  Stream::Ready on_readable_;
  Stream::Ready on_writable_;
  /// The callbacks on their way to the lifeline's thread. The lifeline owns them, so they are
  /// dropped when that thread stops.
  std::weak_ptr<Callbacks> dispatched_;
};

}  // namespace kvactor::backends::ucx
