#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <random>
#include <span>
#include <vector>

#include "kvactor/kvactor.hpp"
#include "tests/support/bytes.hpp"

// Keys, and blocks whose bytes are derived from them.

namespace kvactor::test {

using Codes = std::vector<Code>;

inline constexpr std::byte untouched{0xEE};

/// Chains with different numbers share no key.
inline std::vector<Key> chain(std::uint64_t number, std::size_t blocks) {
  std::vector<Key> keys(blocks);
  for (std::size_t block = 0; block < blocks; ++block) keys[block] = {number, block};
  return keys;
}

/// A path through a small tree, so that chains share prefixes.
inline std::vector<Key> random_chain(std::mt19937_64& random) {
  std::vector<Key> keys(1 + random() % 6);
  std::uint64_t path = 1;
  for (Key& key : keys) key = {0, path = path * 2 + random() % 2};
  return keys;
}

inline CacheSpec spec_of(std::vector<Part> parts, std::vector<Group> groups = {}) {
  return {.model = "toy",
          .dtype = "bf16",
          .block_tokens = 4,
          .parts = std::move(parts),
          .groups = std::move(groups)};
}

inline CacheSpec spec_of(std::uint64_t block_bytes, std::uint32_t layers = 1) {
  return spec_of({{"tp0", block_bytes, layers}});
}

/// Bytes that differ for every key, version and offset.
inline void fill(std::span<std::byte> bytes, const Key& key, std::uint64_t version = 0) {
  std::uint64_t state = (key.high * 0x9e3779b97f4a7c15U + key.low) * 0xff51afd7ed558ccdU + version;
  // Plain pointers, since an unoptimised span costs several calls for each word.
  std::byte* const data = bytes.data();
  for (std::size_t at = 0, size = bytes.size(); at < size; at += sizeof(state)) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    const std::uint64_t word = state ^ (state >> 29U);
    std::memcpy(data + at, &word, size - at < sizeof(word) ? size - at : sizeof(word));
  }
}

/// The caller's memory for some blocks, end to end.
class Blocks {
 public:
  /// All bytes `untouched`.
  Blocks(std::size_t count, std::size_t block_bytes)
      : block_bytes_(block_bytes), bytes_(count * block_bytes, untouched) {}

  Blocks(std::span<const Key> keys, std::size_t block_bytes, std::uint64_t version = 0)
      : Blocks(keys.size(), block_bytes) {
    for (std::size_t i = 0; i < keys.size(); ++i) fill((*this)[i], keys[i], version);
  }

  operator Buffers() { return Buffers::contiguous(bytes_.data(), count(), block_bytes_); }

  [[nodiscard]] std::size_t count() const { return bytes_.size() / block_bytes_; }
  std::span<std::byte> operator[](std::size_t block) {
    return std::span(bytes_).subspan(block * block_bytes_, block_bytes_);
  }
  std::span<std::byte> all() { return bytes_; }

  bool holds(std::size_t block, const Key& key, std::uint64_t version = 0) {
    std::vector<std::byte> expected(block_bytes_);
    fill(expected, key, version);
    return same_bytes((*this)[block], expected);
  }
  bool holds(std::span<const Key> keys, std::uint64_t version = 0) {
    return same_bytes(bytes_, Blocks(keys, block_bytes_, version).bytes_);
  }

  void clear() { set_all(bytes_, untouched); }

 private:
  std::size_t block_bytes_;
  std::vector<std::byte> bytes_;
};

inline std::size_t block_bytes_of(const Cache& cache) {
  std::size_t total = 0;
  for (const Part& part : cache.spec().parts) total += part.size_bytes;
  return total;
}

/// Saves whole blocks, and waits.
inline Result<Report> put(const Cache& cache, std::span<const Key> keys,
                          const Options& options = {}, std::uint64_t version = 0) {
  Blocks blocks(keys, block_bytes_of(cache), version);
  return cache.save(keys, blocks, options).wait();
}

/// Whether every block loads, with the bytes that `put` saved.
inline bool serves(const Cache& cache, std::span<const Key> keys, std::uint64_t version = 0) {
  Blocks blocks(keys.size(), block_bytes_of(cache));
  return cache.load(keys, blocks).wait().ok() && blocks.holds(keys, version);
}

inline std::size_t prefix(const Cache& cache, std::span<const Key> keys) {
  return cache.match(keys).wait()->blocks;
}

}  // namespace kvactor::test
