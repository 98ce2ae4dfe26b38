#include "tests/actors/store/rig.hpp"

namespace kvactor::test {

TEST_CASE("A store that hangs costs misses, and delays no hit from the pool") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 8);
  Site(bucket).store(keys);
  Site site(bucket);
  REQUIRE(put(site.cache, std::span(keys).first(4)).ok());
  site.world.freeze("store_io");

  const Duration before = site.world.elapsed();
  CHECK(prefix(site.cache, chain(1, 20)) == 8);
  CHECK(serves(site.cache, std::span(keys).first(4)));
  CHECK(site.world.elapsed() == before);

  Codes expected(8, Code::miss);
  std::fill_n(expected.begin(), 4, Code::ok);
  CHECK(load_codes(site.cache, keys) == expected);
  // The blocks can be saved at once, although their reads have not returned.
  CHECK(put(site.cache, keys)->codes.back() == Code::ok);

  site.world.advance(10s);
  CHECK_FALSE(site.statistics().store.is_usable);
  site.world.thaw();
  site.world.advance(poll_time);
  CHECK(site.statistics().store.is_usable);
  CHECK(serves(site.cache, keys));
  CHECK(site.world.leaks().empty());
}

TEST_CASE("Matches stop promising what a store that is away has, until it is back") {
  const auto bucket = std::make_shared<SimBucket>();
  Site(bucket).store(chain(1, 4));
  Site site(bucket);
  const bool hangs = GENERATE(true, false);
  hangs ? site.world.freeze("store_io") : (void)(bucket->is_down = true);
  site.world.advance(hangs ? 8s : poll_time);
  const Duration before = site.world.elapsed();
  CHECK(prefix(site.cache, chain(1, 4)) == 0);
  CHECK(load_codes(site.cache, chain(1, 4)) == Codes(4, Code::miss));
  CHECK(site.world.elapsed() == before);

  site.world.thaw();
  bucket->is_down = false;
  site.world.advance(poll_time);
  CHECK(serves(site.cache, chain(1, 4)));
}

TEST_CASE("A node that was frozen reads nothing by its old listing") {
  const auto bucket = std::make_shared<SimBucket>();
  Site remover(bucket);
  remover.store(chain(1, 4));
  Site frozen(bucket);
  REQUIRE(remover.cache.remove(chain(1, 4)).wait().ok());
  frozen.world.skip(31s);
  frozen.world.freeze("store_io");
  CHECK(prefix(frozen.cache, chain(1, 4)) == 0);
}

TEST_CASE("A flush names the store that fails, and the next one writes the blocks") {
  const auto bucket = std::make_shared<SimBucket>();
  Site site(bucket);
  const int way = GENERATE(0, 1, 2, 3);
  bucket->on_call = [way](Call call, const std::string&) {
    if (way == 0) return Fault::refused;
    return call != Call::create ? Fault::none : way == 1 ? Fault::refused : Fault::answer_lost;
  };
  if (way == 3) site.world.freeze("store_io");
  site.world.advance(poll_time);
  REQUIRE(put(site.cache, chain(1, 4)).ok());
  const Result<Flushed> failed = site.cache.flush().wait();
  CHECK_FALSE(failed.ok());
  CHECK(names_store(failed));

  bucket->on_call = nullptr;
  site.world.thaw();
  CHECK(site.cache.flush().wait().ok());
  CHECK(bucket->named(".blocks").size() == 1);
  CHECK(serves(Site(bucket).cache, chain(1, 4)));
}

TEST_CASE("Damage to an object costs only the blocks that it touches") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 8);
  Site(bucket).store(keys);
  const std::vector<std::byte> whole = bucket->objects[bucket->named(".blocks").front()];
  const std::size_t data_start = whole.size() - keys.size() * stored_block_bytes;
  const bool is_indexed_first = GENERATE(true, false);
  const bool is_cut = GENERATE(true, false);
  const std::size_t at = GENERATE_COPY(data_start - 200, data_start + 5 * stored_block_bytes + 9);

  std::optional<Site> site;
  if (is_indexed_first) site.emplace(bucket);
  std::vector<std::byte>& object = bucket->objects[bucket->named(".blocks").front()];
  is_cut ? object.resize(at) : (void)(object[at] ^= std::byte{4});
  if (!site) site.emplace(bucket);

  const auto hits = std::ranges::count(load_codes(site->cache, keys), Code::ok);
  const bool is_in_data = at > data_start;
  CHECK(hits == (is_cut ? (is_in_data ? 5 : 0) : (is_in_data || !is_indexed_first ? 7 : 8)));
  CHECK((site->statistics().store.checksum_failures != 0) == (hits != 8));
  // The damaged blocks miss from now on, and a save mends the store.
  CHECK(std::ranges::count(site->cache.match(keys, Query::batch()).wait()->codes, Code::ok) ==
        hits);
  site->store(keys);
  if (hits != 8) CHECK(serves(Site(bucket).cache, keys));
}

TEST_CASE("An object under another's name is not read") {
  const auto bucket = std::make_shared<SimBucket>();
  Site site(bucket);
  site.store(chain(1, 4));
  REQUIRE(site.cache.remove(chain(1, 4)).wait().ok());
  site.store(chain(1, 4), 1);
  const std::vector<std::string> names = bucket->named(".blocks");
  bucket->objects[names.back()] = bucket->objects[names.front()];
  CHECK(load_codes(Site(bucket).cache, chain(1, 4), 1) == Codes(4, Code::miss));
}

TEST_CASE("A shutdown does not wait for a flush to a store that hangs") {
  Site site(std::make_shared<SimBucket>());
  site.world.freeze("store_io");
  REQUIRE(put(site.cache, chain(1, 4)).ok());
  const auto flush = site.cache.flush();
  site.world.run_until_idle();
  site.world.runtime().shutdown();
  CHECK(flush.wait().code() == Code::shut_down);
  CHECK(site.world.elapsed() <= 2s);
}

TEST_CASE("A load of many windows from a store that hangs ends in misses, before its deadline") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 900);
  Site(bucket, {.pool_bytes = 32_MiB}).store(keys);
  Site site(bucket, {.pool_bytes = 2_MiB});
  site.world.freeze("store_io");
  const Duration before = site.world.elapsed();
  CHECK(load_codes(site.cache, keys) == Codes(keys.size(), Code::miss));
  CHECK(site.world.elapsed() - before == 1500ms);
}

}  // namespace kvactor::test
