#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "app/engine/random.hpp"
#include "kvactor/cache.hpp"

// The caches, their keys, and the bytes that belong to each key.

namespace kvactor::soak {

using app::Random;

struct Model {
  const char* name;
  std::size_t parts;
  std::uint32_t layers;
  std::size_t layer_bytes;
  std::size_t max_blocks;
  /// How many chains are in use at a time. A hundredth of them is new every 100 rounds.
  std::uint64_t chains;
};

/// Blocks that pack into pages, blocks of several pages, and blocks larger than a parcel or a
/// chunk. The last model is for probes alone.
inline constexpr std::array<Model, 4> models{{
    {"tiny", 2, 1, 333, 24, 100},
    {"medium", 2, 4, 8_KiB, 8, 100},
    {"large", 1, 5, 210_KiB, 2, 20},
    {"probe", 1, 2, 32_KiB, 2, 0},
}};
inline constexpr std::size_t tiny_model = 0;
inline constexpr std::size_t medium_model = 1;
inline constexpr std::size_t large_model = 2;
inline constexpr std::size_t probe_model = 3;

CacheSpec spec_of(const Model& model);

struct Chain {
  std::size_t model = 0;
  std::uint64_t number = 0;
  std::size_t blocks = 0;
};

/// One of those that all nodes use after so many rounds. Some are far more popular than others.
Chain popular_chain(Random& random, std::uint64_t rounds);

/// Chains with nearby numbers share their first block.
std::vector<Key> keys_of(const Cache& cache, const Chain& chain);

/// `layer` counts through all parts of the block.
void fill_layer(std::span<std::byte> bytes, std::size_t model, const Key& key, std::size_t layer);

}  // namespace kvactor::soak
