#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "app/process/child.hpp"
#include "bench/harness/shapes.hpp"
#include "kvactor/runtime.hpp"

namespace kvactor::bench {

/// A second process that runs one node at a time, as it is told. It forks, so make it before any
/// thread. Calls wait for the process, and throw what went wrong there.
class OtherNode {
 public:
  explicit OtherNode(std::string name);

  /// Both return once the pool is faulted in.
  void start(const Config& config);
  void start_keeper(const Config& config);
  void shut_down();

  /// Saves the blocks that the next `prefill` of a `Prefix(shape, blocks)` computes. Until
  /// `shut_down`, the arguments must stay the same. `shape` is one of `shapes`.
  void save_next_prefix(const Shape& shape, std::size_t blocks);
  void save_tiny_chains(std::uint64_t first, std::uint64_t count);

  double cpu_seconds();

 private:
  std::string ask(std::string_view request);

  app::Child process_;
};

}  // namespace kvactor::bench
