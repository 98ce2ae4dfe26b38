#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "tests/soak/engine.hpp"

namespace kvactor::soak {

/// The caller's memory for one load, save or write at a time. Between calls all of it is poison. So
/// a late or stray write shows at its next use, and a late read shows as a wrong byte in a load.
class Buffer {
 public:
  Buffer(Engine& engine, std::size_t model);

  /// Waits until the last call has let go, and checks that the poison is whole.
  void reclaim();

  /// Each draws a layout. The first two also draw the blocks and parts that `options` name.
  Buffers for_load(Random& random, std::vector<Key> keys, Options& options);
  Buffers for_save(Random& random, std::vector<Key> keys, Options& options);
  Buffers for_write(Random& random, std::vector<Key> keys, const Options& options);

  /// A load of every block and part.
  Buffers for_whole_load(Random& random, std::vector<Key> keys, const Options& options);
  [[nodiscard]] std::span<const std::byte> memory() const { return memory_; }

  /// A load has announced this layer. It is judged by `release`, for the blocks that end `ok`.
  void note_layer(std::uint32_t layer);
  /// At the call's completion, from any thread. A dropped call has no codes.
  void release(std::span<const Code> codes);

 private:
  /// One layer of one block, which the call copies.
  struct Piece {
    std::size_t block;
    std::size_t layer;
    std::span<std::byte> bytes;
    bool was_announced_wrong = false;
  };

  void draw_blocks(Random& random, std::size_t blocks, Options& options) const;
  Buffers lay_out(Random& random, std::vector<Key> keys, const Options& options);
  /// The offset of its first wrong byte.
  std::optional<std::size_t> compare(const Piece& piece);

  Engine& engine_;
  std::size_t model_;
  std::vector<std::byte> memory_;
  std::vector<std::byte> expected_;
  std::size_t used_bytes_ = 0;
  std::vector<Key> keys_;
  std::vector<Piece> pieces_;
  bool is_load_ = false;
  std::atomic<bool> is_lent_ = false;
};

}  // namespace kvactor::soak
