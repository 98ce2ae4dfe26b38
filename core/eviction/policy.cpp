#include "core/eviction/policy.hpp"

#include "core/assert.hpp"
#include "core/eviction/adaptive/adaptive.hpp"
#include "core/eviction/lru.hpp"

namespace kvactor::core {

std::unique_ptr<Policy> make_policy(std::string_view name) {
  if (name == "lru") return std::make_unique<Lru>();
  KVACTOR_ASSERT(name == "adaptive");
  return std::make_unique<adaptive::Adaptive>();
}

}  // namespace kvactor::core
