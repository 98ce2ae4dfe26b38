// How an engine uses kvactor: for each prompt, load the cached prefix into paged memory, compute
// only the rest, and save that for later prompts.

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <span>
#include <string_view>
#include <vector>

#include <kvactor/kvactor.hpp>

namespace {

using namespace kvactor::literals;
using namespace std::chrono_literals;

constexpr std::uint32_t layers = 4;
constexpr std::uint32_t block_tokens = 16;
constexpr std::size_t page_count = 64;

/// What the toy model keeps for one token in one layer.
using Value = std::uint64_t;
constexpr std::size_t page_bytes = block_tokens * sizeof(Value);

using Tokens = std::vector<std::int32_t>;

/// As in a real model, a token's value depends on all the tokens before it.
Value attend(Value previous, std::int32_t token, std::uint32_t layer) {
  return previous * 31 + static_cast<Value>(token) + layer;
}

void expect(bool holds, std::string_view problem) {
  if (holds) return;
  std::cerr << "serving_loop: " << problem << '\n';
  std::exit(EXIT_FAILURE);
}

class Engine {
 public:
  explicit Engine(kvactor::Cache cache) : cache_(std::move(cache)) {
    // The memory is described once. After that, a call needs only page ids.
    std::vector<kvactor::Region> regions(layers);
    for (std::uint32_t layer = 0; layer < layers; ++layer) {
      regions[layer] = {
          .base = memory_[layer].data(), .stride_bytes = page_bytes, .size_bytes = page_bytes};
    }
    layout_ = kvactor::PagedLayout(std::move(regions), page_count);
  }

  /// Returns how many of the prompt's tokens came from the cache. Tenants share no blocks.
  std::size_t prefill(const Tokens& prompt, std::string_view tenant) {
    allocate_pages(prompt.size());
    const std::vector<kvactor::Key> keys = cache_.keys(prompt, tenant);

    // A match that fails has found nothing, and costs only a recompute.
    const std::size_t matched = cache_.match(keys).wait()->blocks;
    const std::size_t loaded = load_and_compute(prompt, std::span(keys).first(matched));

    // The whole chain goes in, so that eviction knows which blocks belong together. A server would
    // not wait, but free the pages in `then`.
    const auto saved =
        cache_.save(keys, pages(keys.size()), {.skip = kvactor::Mask::first(loaded)}).wait();
    if (!saved) std::cerr << "not saved: " << saved.message() << '\n';
    return loaded * block_tokens;
  }

  /// Whether the pages hold what computing the whole prompt would give.
  bool holds(const Tokens& prompt) {
    for (std::uint32_t layer = 0; layer < layers; ++layer) {
      Value expected = 0;
      for (std::size_t token = 0; token < prompt.size(); ++token) {
        expected = attend(expected, prompt[token], layer);
        if (value(layer, token) != expected) return false;
      }
    }
    return true;
  }

 private:
  /// Computes each layer as soon as its prefix has arrived, while the later layers are copied.
  std::size_t load_and_compute(const Tokens& prompt, std::span<const kvactor::Key> prefix) {
    std::size_t loaded = 0;
    if (!prefix.empty()) {
      const kvactor::Load load = cache_.load(prefix, pages(prefix.size()));
      std::uint32_t layer = 0;
      for (; layer < layers && load.wait_layer(layer); ++layer) {
        compute(prompt, layer, prefix.size() * block_tokens);
      }
      // Only the final status says that the work so far is good.
      loaded = load.wait()->blocks;
      if (layer == layers && loaded == prefix.size()) return loaded;
    }
    for (std::uint32_t layer = 0; layer < layers; ++layer) {
      compute(prompt, layer, loaded * block_tokens);
    }
    return loaded;
  }

  void compute(const Tokens& prompt, std::uint32_t layer, std::size_t first_token) {
    for (std::size_t token = first_token; token < prompt.size(); ++token) {
      value(layer, token) = attend(token == 0 ? 0 : value(layer, token - 1), prompt[token], layer);
    }
  }

  /// Hands out pages in a scattered order, as a busy engine's allocator does.
  void allocate_pages(std::size_t tokens) {
    block_table_.resize((tokens + block_tokens - 1) / block_tokens);
    for (std::size_t& page : block_table_) page = next_page_ = (next_page_ + 23) % page_count;
  }

  [[nodiscard]] kvactor::Buffers pages(std::size_t blocks) const {
    return layout_.select(std::span(block_table_).first(blocks));
  }

  Value& value(std::uint32_t layer, std::size_t token) {
    return memory_[layer][block_table_[token / block_tokens] * block_tokens + token % block_tokens];
  }

  kvactor::Cache cache_;
  std::vector<std::vector<Value>> memory_{layers, std::vector<Value>(page_count* block_tokens)};
  kvactor::PagedLayout layout_;
  std::vector<std::size_t> block_table_;
  std::size_t next_page_ = 0;
};

/// `prompt`, followed by `count` tokens that start at `first`.
Tokens extended(Tokens prompt, std::int32_t first, std::size_t count) {
  Tokens more(count);
  std::iota(more.begin(), more.end(), first);
  prompt.insert(prompt.end(), more.begin(), more.end());
  return prompt;
}

}  // namespace

int main() {
  // A server would keep the short default timeouts. These leave room for a slow machine.
  const auto runtime = kvactor::Runtime::start(
      {.memory = {.size = 64_MiB}, .timeouts = {.match = 60s, .load = 60s, .save = 60s}});
  expect(runtime.ok(), runtime.message());
  const auto cache = runtime->open({.model = "toy",
                                    .dtype = "u64",
                                    .block_tokens = block_tokens,
                                    .parts = {{"tp0", layers * page_bytes, layers}}});
  expect(cache.ok(), cache.message());
  Engine engine(*cache);

  const auto serve = [&](std::string_view story, const Tokens& prompt, std::string_view tenant,
                         std::size_t expected_tokens) {
    const std::size_t cached = engine.prefill(prompt, tenant);
    std::cout << story << ": " << cached << " of " << prompt.size() << " tokens were cached\n";
    expect(engine.holds(prompt), "the pages hold wrong values");
    expect(cached == expected_tokens, "the cached prefix has the wrong length");
  };

  const Tokens system_prompt = extended({}, 1000, 64);
  const Tokens first_turn = extended(system_prompt, 2000, 40);
  serve("a first turn", first_turn, "acme", 0);
  serve("the next turn", extended(first_turn, 3000, 50), "acme", 96);
  serve("another conversation", extended(system_prompt, 4000, 30), "acme", 64);
  serve("another tenant", first_turn, "globex", 0);
}
