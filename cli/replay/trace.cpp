#include "cli/replay/trace.hpp"

#include <algorithm>

#include "core/model/keys.hpp"

namespace kvactor::cli {

void Trace::add_request(std::span<const BlockId> ids, Key scope, std::optional<bool> reuse) {
  reuse_.push_back(reuse);
  std::vector<Key>& keys = requests_.emplace_back();
  keys.reserve(ids.size());
  Key parent = scope;
  for (const BlockId& id : ids) {
    const auto [known, is_new] =
        keys_.try_emplace({parent.high, parent.low, id.bits, id.negative ? 1U : 0U});
    if (is_new) {
      const Link& link = known->first;
      known->second = core::digest({reinterpret_cast<const char*>(link.data()), sizeof link});
    }
    keys.push_back(parent = known->second);
  }
  longest_chain_ = std::max(longest_chain_, ids.size());
}

}  // namespace kvactor::cli
