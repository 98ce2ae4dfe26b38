#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "app/engine/engine_memory.hpp"
#include "app/engine/random.hpp"
#include "bench/harness/shapes.hpp"
#include "kvactor/runtime.hpp"

namespace kvactor::bench {

/// A long prefix in an engine's shuffled pages. Its calls throw unless every block is moved.
class Prefix {
 public:
  struct Timing {
    double seconds = 0;
    /// Until the call returned its operation, which had yet to complete.
    double submission_seconds = 0;
  };

  Prefix(const Shape& shape, std::size_t blocks)
      : shape_(shape), blocks_(blocks), engine_(blocks, shape.block_bytes(), shape.layers) {}

  [[nodiscard]] std::size_t blocks() const { return blocks_; }
  [[nodiscard]] std::uint64_t size_bytes() const { return blocks_ * shape_.block_bytes(); }
  [[nodiscard]] const app::EngineMemory& engine() const { return engine_; }
  [[nodiscard]] std::span<const Key> keys() const { return keys_; }
  [[nodiscard]] std::span<const std::size_t> pages() const { return pages_; }
  [[nodiscard]] std::size_t page_of(std::size_t block) const { return pages_[block]; }
  [[nodiscard]] Cache open(const Runtime& runtime) const;

  /// Computes blocks that no cache has seen.
  void prefill();
  /// Later loads ask for the same blocks in another order.
  void shuffle_keys();

  Timing save(const Cache& cache);
  /// Loads into other pages than the save came from, and checks the bytes, which verifies the save
  /// too.
  Timing load(const Cache& cache);
  /// Times a baseline's load, and checks its bytes. The baseline must put each block into the page
  /// that `page_of` names.
  double load_by(const std::function<void()>& baseline);

 private:
  void take_poisoned_pages();
  void check_pages() const;

  Shape shape_;
  std::size_t blocks_;
  app::EngineMemory engine_;
  app::Random random_{1};
  std::uint64_t chains_ = 0;
  std::vector<Key> keys_;
  std::vector<std::size_t> pages_;
};

}  // namespace kvactor::bench
