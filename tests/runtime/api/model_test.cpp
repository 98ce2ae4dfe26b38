#include <list>
#include <map>
#include <random>

#include "core/eviction/policy.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

/// What the runtime should do when it is called one operation at a time.
class Model {
 public:
  explicit Model(std::size_t capacity) : capacity_(capacity) {}

  [[nodiscard]] bool has(const Key& key) const { return versions_.contains(key); }
  [[nodiscard]] std::uint64_t version(const Key& key) const { return versions_.at(key); }

  void use(std::span<const Key> keys) {
    for (std::size_t i = keys.size(); i-- != 0;) {
      if (!has(keys[i])) continue;
      oldest_first_.remove(keys[i]);
      oldest_first_.push_back(keys[i]);
    }
  }
  void save(std::span<const Key> keys, std::uint64_t version) {
    for (const Key& key : keys) versions_.emplace(key, version);
    use(keys);
    while (versions_.size() > capacity_) remove(Key(oldest_first_.front()));
  }
  void remove(const Key& key) {
    versions_.erase(key);
    oldest_first_.remove(key);
  }

  [[nodiscard]] Codes codes(std::span<const Key> keys, Code present, Code absent) const {
    Codes all;
    for (const Key& key : keys) all.push_back(has(key) ? present : absent);
    return all;
  }

 private:
  std::size_t capacity_;
  std::map<Key, std::uint64_t> versions_;
  std::list<Key> oldest_first_;
};

TEST_CASE("one call at a time, the runtime does exactly what a simple model does") {
  const auto seed = GENERATE(range<std::uint64_t>(1, 21));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const std::size_t capacity = 6 + random() % 30;
  const std::size_t block_bytes = 1 + random() % 9000;
  World world({.max_blocks = capacity, .seed = seed, .policy = core::make_policy("lru")});
  const Cache cache = world.open(spec_of(block_bytes));
  Model model(capacity);

  for (std::uint64_t version = 1; version <= 300; ++version) {
    const auto keys = random_chain(random);
    const Codes present = model.codes(keys, ok, miss);
    const std::uint64_t dice = random() % 100;
    if (dice < 40) {
      REQUIRE(put(cache, keys, {}, version)->codes == model.codes(keys, already_stored, ok));
      model.save(keys, version);
    } else if (dice < 65) {
      Blocks blocks(keys.size(), block_bytes);
      REQUIRE(cache.load(keys, blocks).wait()->codes == present);
      for (std::size_t i = 0; i < keys.size(); ++i) {
        if (model.has(keys[i])) REQUIRE(blocks.holds(i, keys[i], model.version(keys[i])));
      }
      model.use(keys);
    } else if (dice < 90) {
      const auto hits =
          static_cast<std::size_t>(std::ranges::find(present, miss) - present.begin());
      REQUIRE(prefix(cache, keys) == hits);
      model.use(std::span(keys).first(hits));
    } else if (dice < 99) {
      REQUIRE(cache.remove(keys).wait()->codes == present);
      for (const Key& key : keys) model.remove(key);
    } else {
      REQUIRE(cache.reset().wait().ok());
      model = Model(capacity);
    }
  }
  CHECK(world.leaks().empty());
}

}  // namespace
}  // namespace kvactor::test
