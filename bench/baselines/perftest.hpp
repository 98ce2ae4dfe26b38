#pragma once

#include <cstddef>
#include <cstdint>

#include "app/process/child.hpp"
#include "app/process/scratch_folder.hpp"

namespace kvactor::bench {

/// Runs `ucx_perftest -t tag_bw` over TCP on loopback. It forks, so make it before any thread.
class Perftest {
 public:
  static constexpr const char* program = "ucx_perftest";

  Perftest();

  /// Whether it has a network namespace of its own. If not, each run's server can be reached on
  /// every interface until its client has connected.
  [[nodiscard]] bool is_isolated() const { return is_isolated_; }

  /// Returns the seconds that ucx_perftest reports, which leave out its start-up. Throws if it
  /// fails.
  double send(std::size_t messages, std::uint64_t message_bytes);

 private:
  app::ScratchFolder folder_;
  /// This process forks the runs. If the measuring process did, each fork would write-protect all
  /// its memory.
  app::Child launcher_;
  bool is_isolated_;
};

}  // namespace kvactor::bench
