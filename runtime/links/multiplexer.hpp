#pragma once

#include <mutex>

#include <caf/io/network/default_multiplexer.hpp>

namespace kvactor::detail {

/// CAF's multiplexer, with one addition: if a caller's thread wakes the broker while it is lent to
/// actors, it takes the broker's turn too, and so sends its own request. Waking the multiplexer's
/// thread takes longer than encrypting and sending a thousand keys.
///
/// A mutex therefore guards the broker and its links. Every job of the multiplexer's holds it. A
/// caller never waits for it, but leaves the turn to the multiplexer's thread.
class Multiplexer final : public caf::io::network::default_multiplexer {
 public:
  using default_multiplexer::default_multiplexer;

  void exec_later(caf::resumable* job) override;

  /// For the handlers of sockets' events, which are no jobs.
  [[nodiscard]] std::unique_lock<std::mutex> lock_links() { return std::unique_lock(links_mutex_); }

 private:
  class LockedJob;

  std::mutex links_mutex_;
};

}  // namespace kvactor::detail
