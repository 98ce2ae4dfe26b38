#include "cli/trace.hpp"

#include <algorithm>

#include "bench/random.hpp"

namespace kvactor::cli {

void Trace::add_request(std::span<const BlockId> ids) {
  std::vector<Key>& keys = requests_.emplace_back();
  keys.reserve(ids.size());
  std::uint64_t number = 0;
  for (const BlockId& id : ids) {
    const std::uint64_t unused = numbers_.size() + 1;
    number = numbers_.try_emplace({number, id.bits, id.negative}, unused).first->second;
    keys.push_back(bench::numbered_key(number));
  }
  longest_chain_ = std::max(longest_chain_, ids.size());
}

}  // namespace kvactor::cli
