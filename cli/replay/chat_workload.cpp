#include "cli/replay/chat_workload.hpp"

#include <algorithm>
#include <vector>

#include "app/engine/random.hpp"

namespace kvactor::cli {
namespace {

constexpr std::size_t open_conversations = 64;
constexpr std::uint64_t system_prompts = 6;
constexpr std::uint64_t max_turn_blocks = 8;
constexpr std::size_t context_blocks = 128;
/// After each turn, one user in this many leaves.
constexpr std::uint64_t mean_turns = 6;

std::vector<BlockId> system_prompt(app::Random& random) {
  // The smaller of two draws makes some prompts more popular than others.
  const std::uint64_t prompt =
      std::min({random.below(system_prompts), random.below(system_prompts)});
  return std::vector<BlockId>(2 + prompt, BlockId{prompt});
}

}  // namespace

Trace generate_chat(std::size_t requests, std::uint64_t seed) {
  app::Random random(seed);
  std::vector<std::vector<BlockId>> histories(open_conversations);
  std::uint64_t unused_id = system_prompts;
  Trace trace;
  while (trace.requests().size() < requests) {
    std::vector<BlockId>& history = histories[random.below(histories.size())];
    if (history.empty()) history = system_prompt(random);
    const std::uint64_t turn_blocks = 1 + random.below(max_turn_blocks);
    history.insert(history.end(), turn_blocks, BlockId{unused_id++});
    trace.add_request(history);
    const bool full = history.size() + max_turn_blocks > context_blocks;
    if (random.below(mean_turns) == 0 || full) history.clear();
  }
  return trace;
}

}  // namespace kvactor::cli
