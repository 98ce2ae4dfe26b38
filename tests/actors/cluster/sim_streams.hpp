#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "core/link/streams.hpp"
#include "kvactor/units.hpp"

namespace kvactor::core {
class PoolMemory;
}

namespace kvactor::test {

/// The streams between simulated hosts. They use the freedom that `core::link::Stream` gives them:
/// a seed cuts sends and receives short, holds bytes back until a flush, and calls back too early.
/// Lent memory is read only when the other end receives it, which is the worst moment for a node
/// that has let go of it too early.
class SimStreams {
 public:
  using NodeId = core::cluster::NodeId;
  using Time = std::chrono::steady_clock::time_point;

  /// What the streams need from the cluster around them.
  struct World {
    std::function<Time()> now;
    /// Whether bytes move from the first node to the second now.
    std::function<bool(NodeId, NodeId)> is_open;
    /// Whether the node can take part in a handshake now.
    std::function<bool(NodeId)> runs;
    std::function<std::shared_ptr<core::PoolMemory>(NodeId)> pool_of;
    Duration open_timeout{};
  };

  SimStreams(World world, std::mt19937_64& random);
  SimStreams(const SimStreams&) = delete;
  SimStreams& operator=(const SimStreams&) = delete;
  ~SimStreams();

  /// The path of new streams.
  core::link::Path path = core::link::Path::tcp;
  /// How much a new stream takes in each direction before the other end has received any.
  std::size_t buffer_bytes = 256_KiB;

  /// Flips a bit in the byte that follows so many more, counted over all streams. TLS would end the
  /// stream instead, so a `tls` stream's bytes are neither counted nor changed.
  void flip_bit_after(std::uint64_t bytes) { flips_.insert(received_bytes_ + bytes); }
  void cancel_flips() { flips_.clear(); }
  /// The next stream to carry more than this in one direction carries nothing after that.
  void stall_one_after(std::uint64_t bytes) { stall_after_ = bytes; }
  /// The next `open` never gets its answer.
  void lose_next_open() { loses_next_open_ = true; }
  /// From now on, only so many more bytes arrive in each direction of each stream.
  void trickle(std::size_t bytes);

  /// What has been sent on streams that are open, and has not been received.
  [[nodiscard]] std::size_t bytes_in_flight() const;
  /// The streams that this node has opened or accepted, and not yet destroyed.
  [[nodiscard]] std::size_t streams_of(NodeId node) const;
  /// How often any node has asked for a new stream.
  [[nodiscard]] std::uint64_t opens() const { return opens_; }

  /// A node's device. With an empty address it does not listen.
  std::shared_ptr<core::link::Streams> attach(NodeId node, std::string address);
  /// Resets the node's streams and refuses new ones, as the kernel does for a process that has
  /// died.
  void sever(NodeId node);
  /// Also lets go of the node's callbacks.
  void stop(NodeId node);

  /// Moves some bytes or a reset to the other end of one stream, if any can move.
  bool carry();
  /// Runs one of the node's callbacks, if one is due.
  bool call_back(NodeId node);
  /// When the node's oldest `open` times out.
  [[nodiscard]] Time next_due(NodeId node) const;

 private:
  struct End;
  struct Host;
  class Device;
  class Stream;

  bool one_in(std::uint64_t odds) { return random_() % odds == 0; }
  /// Mostly all of `bytes`, and otherwise at least one of them.
  std::size_t some_of(std::size_t bytes);
  void await(const std::shared_ptr<End>& end);
  void close(End& end);
  bool finish_open(Host& host);

  World world_;
  std::mt19937_64& random_;
  std::map<NodeId, std::unique_ptr<Host>> hosts_;
  /// The ends for which bytes or a reset are on their way.
  std::vector<std::shared_ptr<End>> awaiting_;
  std::uint64_t received_bytes_ = 0;
  std::set<std::uint64_t> flips_;
  std::optional<std::uint64_t> stall_after_;
  std::optional<std::size_t> trickle_;
  std::uint64_t opens_ = 0;
  bool loses_next_open_ = false;
};

}  // namespace kvactor::test
