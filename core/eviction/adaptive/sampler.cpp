#include "core/eviction/adaptive/sampler.hpp"

#include <bit>

namespace kvactor::core::adaptive {
namespace {

/// The first 64 blocks are all sampled, and then this many for each doubling of the depth.
constexpr std::uint32_t samples_per_doubling = 32;
constexpr unsigned most_thinning = 16;
/// The factor by which each request decays the sums.
constexpr double sums_kept = 1 - 1.0 / 256;

}  // namespace

std::uint64_t fingerprint_of(CacheId cache, const Item& item) {
  std::uint64_t hash = std::uint64_t{cache} << 32U | item.part;
  for (const std::uint64_t word : {item.key.high, item.key.low, std::uint64_t{0}}) {
    hash = (hash ^ hash >> 31U) * 0x9e3779b97f4a7c15U + word;
    hash = (hash ^ hash >> 29U) * 0xbf58476d1ce4e5b9U;
  }
  return hash ^ hash >> 32U;
}

void Sampler::pick(const Request& request, std::vector<Sample>& samples) {
  samples.clear();
  requests_ = requests_ * sums_kept + 1;
  items_ = items_ * sums_kept + static_cast<double>(request.chain.size());
  picked_by_depth_ *= sums_kept;
  for (std::size_t i = 0; i < request.chain.size(); ++i) {
    const Item& item = request.chain[i];
    const auto scale =
        static_cast<unsigned>(std::bit_width(item.block / (2 * samples_per_doubling)));
    if (item.block % (1U << scale) != 0) continue;
    ++picked_by_depth_;
    const std::uint64_t fingerprint = fingerprint_of(request.cache, item);
    if (!keeps(fingerprint)) continue;
    samples.push_back({fingerprint, static_cast<std::uint32_t>(i), no_ghost,
                       static_cast<std::uint8_t>(scale + thinning_)});
  }
}

// Each change spoils some of the history, so there is a wide band in which nothing changes.
void Sampler::adjust_thinning(std::size_t entries, std::size_t most_samples) {
  const double expected = static_cast<double>(entries >> thinning_) * picked_by_depth_ / items_;
  const auto most = static_cast<double>(most_samples);
  if (expected > most && thinning_ < most_thinning) ++thinning_;
  if (expected < most / 8 && thinning_ > 0) --thinning_;
}

}  // namespace kvactor::core::adaptive
