#include "core/cluster/closing.hpp"

#include <algorithm>
#include <functional>
#include <utility>

namespace kvactor::core::cluster {
namespace {

/// A cache younger than this may be empty only because its blocks are still on their way.
constexpr std::uint64_t age_when_settled = 256;

}  // namespace

std::vector<Key> caches_to_close(std::vector<KeptCache> kept) {
  if (kept.size() < caches_kept) return {};
  const std::size_t excess = kept.size() + 1 - caches_kept;
  std::erase_if(kept, [](const KeptCache& cache) { return cache.is_used; });
  const auto end = kept.begin() + static_cast<std::ptrdiff_t>(std::min(excess, kept.size()));
  std::ranges::partial_sort(kept, end, std::greater(), [](const KeptCache& cache) {
    return std::pair(cache.is_empty && cache.age >= age_when_settled, cache.age);
  });
  std::vector<Key> closing;
  for (auto next = kept.begin(); next != end; ++next) closing.push_back(next->identity);
  return closing;
}

}  // namespace kvactor::core::cluster
