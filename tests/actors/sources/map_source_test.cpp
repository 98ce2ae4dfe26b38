#include <map>

#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

// A whole new source, as an example to start from. It serves blocks from a map.

namespace kvactor::test {
namespace {

constexpr std::uint32_t block_bytes = 4096;

using Bytes = std::shared_ptr<std::vector<std::byte>>;
using BlockMap = std::map<Key, Bytes>;

/// For a cache of one part. Each block is a piece of its own, and all are in flight at once.
class MapSource final : public core::Source {
 public:
  MapSource(const BlockMap& map, core::Assignment& assignment)
      : map_(map), assignment_(assignment) {}

  void start() override {
    for (const core::Item& item : assignment_.items()) {
      const auto found = map_.find(item.key);
      if (found == map_.end()) continue;
      const Bytes& bytes = found->second;
      // The grant has one item in one extent, and `true` says that this is outside the pool.
      // The lease keeps the bytes alive for the copy, even if they leave the map meanwhile.
      assignment_.offer({.grant = {{item}, {{0, block_bytes}}, {bytes->data()}, true},
                         .lease = core::lease_owning(bytes)});
      ++in_flight_;
    }
    if (in_flight_ == 0) assignment_.done();
  }

  void copied(core::Piece piece) override {
    const bool is_removed = !map_.contains(piece.grant.items.front().key);
    assignment_.settle_all(piece.grant.items, is_removed ? Code::voided : Code::ok);
    if (--in_flight_ == 0) assignment_.done();
  }

 private:
  const BlockMap& map_;
  core::Assignment& assignment_;
  std::size_t in_flight_ = 0;
};

struct WorldWithMap {
  BlockMap map;
  World world{{.extra_sources = {[this](actors::Transfer&, core::Assignment& assignment) {
                 return std::make_unique<MapSource>(map, assignment);
               }}}};
  Cache cache = world.open(spec_of(block_bytes));
  std::vector<Key> keys = chain(1, 4);
  Blocks loaded{4, block_bytes};

  void add_to_map(const Key& key, std::uint64_t version = 0) {
    map[key] = std::make_shared<std::vector<std::byte>>(block_bytes);
    fill(*map[key], key, version);
  }
};

TEST_CASE_METHOD(WorldWithMap, "a new source serves the blocks that the pool lacks") {
  REQUIRE(put(cache, std::span(keys).first(1)).ok());
  add_to_map(keys[0], 7);
  add_to_map(keys[1]);
  add_to_map(keys[2]);
  CHECK(cache.load(keys, loaded).wait()->codes == Codes{Code::ok, Code::ok, Code::ok, Code::miss});
  for (std::size_t block = 0; block < 3; ++block) CHECK(loaded.holds(block, keys[block]));
  CHECK(all_are(loaded[3], untouched));
  CHECK(world.leaks().empty());
}

TEST_CASE_METHOD(WorldWithMap, "a source's check decides whether a copied block counts") {
  add_to_map(keys[0]);
  world.on_chunk([&] {
    map.clear();
    return Code::ok;
  });
  CHECK(cache.load(keys, loaded).wait()->codes.front() == Code::voided);
}

TEST_CASE_METHOD(WorldWithMap, "a load that times out gives a source's leases back") {
  for (const Key& key : keys) add_to_map(key);
  world.freeze("copy_stream");
  auto load = cache.load(keys, loaded, {.timeout = 10ms});
  world.run_until_idle();
  CHECK(map[keys[0]].use_count() == 2);
  CHECK(load.wait().code() == Code::sdk_timeout);
  CHECK(map[keys[0]].use_count() == 1);
  world.thaw();
  CHECK(world.leaks().empty());
  CHECK(all_are(loaded.all(), untouched));
}

}  // namespace
}  // namespace kvactor::test
