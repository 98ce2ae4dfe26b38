// The C++ side of python_load.py, which drives it through ctypes. It uses only the public API.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kvactor/kvactor.hpp"

namespace {

struct Baseline {
  kvactor::Runtime runtime;
  kvactor::Cache cache;
  kvactor::PagedLayout layout;
  std::vector<kvactor::Key> keys;
};

}  // namespace

extern "C" {

/// Saves page `ids[n]` of `memory`, which is `layers` arrays of `pages` segments, under key `n` in
/// a runtime of its own. Null after a failure.
KVACTOR_API void* baseline_start(std::uint64_t pool_bytes, std::byte* memory, std::uint32_t layers,
                                 std::size_t layer_bytes, const std::int64_t* ids,
                                 std::size_t pages) {
  auto baseline = std::make_unique<Baseline>();
  baseline->runtime =
      *kvactor::Runtime::start({.memory = {.size = pool_bytes}, .standalone = true});
  kvactor::CacheSpec spec{.model = "bench", .dtype = "bf16", .block_tokens = 16};
  spec.parts.push_back({"tp0", layers * layer_bytes, layers});
  baseline->cache = *baseline->runtime.open(spec);

  std::vector<kvactor::Region> regions;
  regions.reserve(layers);
  for (std::size_t layer = 0; layer < layers; ++layer) {
    regions.push_back({memory + layer * pages * layer_bytes, layer_bytes, layer_bytes});
  }
  baseline->layout = kvactor::PagedLayout(std::move(regions), pages);
  for (std::size_t block = 0; block < pages; ++block) baseline->keys.push_back({.low = block});

  const auto source = baseline->layout.select(std::span(ids, pages));
  const auto save = baseline->cache.save(baseline->keys, source, {.timeout = kvactor::forever});
  return save.wait() ? baseline.release() : nullptr;
}

/// The seconds that a load of every block into these pages takes, or -1 if it fails.
KVACTOR_API double baseline_load(const void* handle, const std::int64_t* ids) {
  const auto& [runtime, cache, layout, keys] = *static_cast<const Baseline*>(handle);
  const auto begun = std::chrono::steady_clock::now();
  const auto loaded =
      cache.load(keys, layout.select(std::span(ids, keys.size())), {.timeout = kvactor::forever})
          .wait();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - begun;
  return loaded ? taken.count() : -1;
}

KVACTOR_API void baseline_stop(void* handle) {
  delete static_cast<Baseline*>(handle);
}
}
