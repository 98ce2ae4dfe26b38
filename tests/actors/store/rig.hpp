#pragma once

#include <memory>
#include <string>
#include <utility>

#include "tests/support/catch.hpp"
#include "tests/support/sim_bucket.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {

using Call = SimBucket::Call;
using Fault = SimBucket::Fault;

inline constexpr std::uint64_t stored_block_bytes = 16_KiB;
/// Every node has listed the store again after this time.
inline constexpr Duration poll_time = 3s;

/// A runtime outside any cluster, with a store and one open cache.
struct Site {
  explicit Site(const std::shared_ptr<SimBucket>& bucket, WorldOptions options = {},
                const CacheSpec& spec = spec_of(stored_block_bytes))
      : world((options.bucket = bucket, std::move(options))), cache(world.open(spec)) {}

  /// Saves and flushes.
  void store(std::span<const Key> keys, std::uint64_t version = 0) const {
    REQUIRE(put(cache, keys, {}, version).code() == Code::ok);
    const Result<Flushed> flushed = cache.flush().wait();
    REQUIRE(flushed.message().empty());
    REQUIRE(flushed->dropped_parts == 0);
  }
  Statistics statistics() { return world.runtime().statistics(); }

  World world;
  Cache cache;
};

inline Codes load_codes(const Cache& cache, std::span<const Key> keys, std::uint64_t version = 0) {
  Blocks blocks(keys.size(), block_bytes_of(cache));
  const Codes codes = cache.load(keys, blocks).wait()->codes;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (codes[i] == Code::ok) CHECK(blocks.holds(i, keys[i], version));
  }
  return codes;
}

inline bool names_store(const Status& status) {
  return status.message().find(SimBucket::url) != std::string::npos;
}

}  // namespace kvactor::test
