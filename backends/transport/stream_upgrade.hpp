#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "core/link/streams.hpp"

namespace kvactor::backends::net {

/// Moves new streams of a trusted network from TCP to a faster path. Any thread may call it, and no
/// call blocks.
///
/// Once both ends of a stream have said that they trust the network, each sends the other an offer,
/// inside TLS. If both have made one, both call `Offer::complete`. Otherwise both stay on TCP.
class StreamUpgrade {
 public:
  using Upgraded = std::function<void(Result<std::unique_ptr<core::link::Stream>>)>;

  static constexpr std::size_t max_offer_bytes = 65535;

  /// One end's part in the upgrade of one stream.
  class Offer {
   public:
    /// It is destroyed right after `complete` has returned, or without that call.
    virtual ~Offer() = default;

    /// What the other end is sent. It is not empty, and has at most `max_offer_bytes`.
    [[nodiscard]] virtual std::string bytes() const = 0;
    /// Calls `upgraded` once, on any thread and by the deadline, with a stream that wraps or
    /// replaces `tcp`, with `tcp` itself, or with a failure that gives only the cause. The two ends
    /// must make the same choice, and may agree on it over `tcp`, which has carried nothing yet.
    virtual void complete(std::string theirs, std::unique_ptr<core::link::Stream> tcp,
                          std::chrono::steady_clock::time_point deadline, Upgraded upgraded) = 0;
  };

  virtual ~StreamUpgrade() = default;

  /// Null if this end has nothing to offer. `is_opener` says whether this end has dialled.
  virtual std::unique_ptr<Offer> offer(core::cluster::NodeId peer, bool is_opener) = 0;
  /// Why this node's streams stay on TCP, in words for a user, or empty if nothing is known to keep
  /// them there.
  [[nodiscard]] virtual std::string obstacle() = 0;
  /// Lets go of every callback, and of the pool. It is called once, when the node's network stops.
  /// Other calls may still follow, and make no upgrade.
  virtual void stop() = 0;
};

}  // namespace kvactor::backends::net
