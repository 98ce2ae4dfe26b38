#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "core/cluster/node.hpp"
#include "kvactor/result.hpp"

// What the direct links between hosts need from the machine. `backends` implements these, and tests
// replace them.

namespace kvactor::core::link {

/// What carries a stream. On every path but `tls`, blocks need checksums.
enum class Path : std::uint8_t { tls, tcp, rdma };

using Bytes = std::span<const std::byte>;

/// An ordered stream of bytes in both directions, between two nodes that have proven to each other
/// that they are members. One thread at a time calls it, and no call blocks.
///
/// A count of 0 means that the call would have to wait. A failure is final. It is `unreachable`,
/// with a message that gives only the cause, and the other end's closing is one too.
class Stream {
 public:
  using Ready = std::function<void()>;

  /// Resets the connection. What has not reached the other end may be lost.
  virtual ~Stream() = default;

  [[nodiscard]] virtual Path path() const = 0;
  /// The node at the other end.
  [[nodiscard]] virtual cluster::NodeId peer() const = 0;
  /// Its address, for messages.
  [[nodiscard]] virtual std::string address() const = 0;

  /// Takes leading bytes of these at most 1,024 stretches, and returns how many. Their memory is
  /// not read after the call. With `has_more`, further bytes follow at once, so a packet that is
  /// not full may wait for them.
  virtual Result<std::size_t> send(std::span<const Bytes> stretches, bool has_more) = 0;
  /// Like `send`, for a stretch of this node's pool, and it saves a copy. The stretch may be read
  /// until the other end has received it, even after the stream is destroyed. If it is reused then,
  /// the other end may get the new bytes before the failure, which only checksums detect.
  virtual Result<std::size_t> lend(Bytes in_pool, bool has_more) {
    return send({&in_pool, 1}, has_more);
  }
  /// Returns whether all that the stream has taken is on its way. If not, it must be called again
  /// once the stream is writable.
  virtual Result<bool> flush() { return true; }
  /// Fills the front of `room` with what has arrived, and returns how much that is.
  virtual Result<std::size_t> receive(std::span<std::byte> room) = 0;

  /// Says that at least so many more bytes will come, and that none is urgent. Until the next call,
  /// `when_readable` may wait for several of them, which saves waking a thread for every packet.
  virtual void expect_at_least(std::uint64_t /*size_bytes*/) {}

  /// Each calls `ready` once, as soon as `receive` or `send` would give something else than 0,
  /// which may be so already. The call may come too early, but never from within these functions.
  /// It comes on a thread that is there for streams, and that `ready` may keep busy with them. At
  /// most one of each kind is waiting. When the stream is destroyed, it is called or dropped.
  /// `receive` may be called meanwhile. What that leaves behind still counts.
  virtual void when_readable(Ready ready) = 0;
  virtual void when_writable(Ready ready) = 0;
};

/// Opens and accepts streams. Any thread may call it, and no call blocks. It works until the node's
/// `Network` stops, and lets go of every callback then. Streams may outlive that, and then fail.
class Streams {
 public:
  using Opened = std::function<void(Result<std::unique_ptr<Stream>>)>;
  using Accepted = std::function<void(std::unique_ptr<Stream>)>;

  virtual ~Streams() = default;

  /// What other nodes give to `open` in order to reach this one, or nothing if it does not listen.
  /// It is asked each time that the node joins a leader, once it leads or has connected.
  [[nodiscard]] virtual std::string address() = 0;
  /// Sets who gets the streams that other nodes open. It is called once, before `address`.
  virtual void accept(Accepted accepted) = 0;
  /// Calls `opened` once. An address that does not answer fails after `timeouts.peer`, and a node
  /// that is only slow gets several times as long. A failure names the address and the cause, and
  /// finding another node there is one.
  virtual void open(cluster::NodeId node, const std::string& address, Opened opened) = 0;
};

}  // namespace kvactor::core::link
