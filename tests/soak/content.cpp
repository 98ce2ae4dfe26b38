#include "tests/soak/content.hpp"

#include <cstring>
#include <string>

namespace kvactor::soak {

CacheSpec spec_of(const Model& model) {
  CacheSpec spec{.model = model.name, .dtype = "bf16", .block_tokens = 1, .groups = {{"all", {}}}};
  for (std::size_t part = 0; part < model.parts; ++part) {
    const std::string name = "tp" + std::to_string(part);
    spec.parts.push_back({name, model.layers * model.layer_bytes, model.layers});
    spec.groups[0].parts.push_back(name);
  }
  return spec;
}

Chain popular_chain(Random& random, std::uint64_t rounds) {
  const std::uint64_t draw = random.below(100);
  const std::size_t index = draw < 50 ? tiny_model : draw < 93 ? medium_model : large_model;
  const Model& model = models.at(index);
  const std::uint64_t newest = model.chains + rounds * model.chains / 10'000;
  return {index, newest - random.below(1 + random.below(model.chains)),
          1 + random.below(model.max_blocks)};
}

std::vector<Key> keys_of(const Cache& cache, const Chain& chain) {
  std::vector<std::int64_t> tokens(chain.blocks, static_cast<std::int64_t>(chain.number));
  if (chain.model != probe_model) tokens.front() /= 2;
  return cache.keys(tokens);
}

void fill_layer(std::span<std::byte> bytes, std::size_t model, const Key& key, std::size_t layer) {
  Random random(key.high ^ app::scatter(key.low + (model << 16U) + layer));
  // An odd step makes every word of the layer different, at the cost of one addition.
  const std::uint64_t step = random.next() | 1U;
  std::uint64_t word = random.next();
  std::size_t at = 0;
  for (; at + sizeof word <= bytes.size(); at += sizeof word, word += step) {
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  std::memcpy(bytes.data() + at, &word, bytes.size() - at);
}

}  // namespace kvactor::soak
