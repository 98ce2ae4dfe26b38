#include "tests/actors/store/rig.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {

TEST_CASE("A removal holds in the store, and in the tiers of another runtime") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 6);
  Site one(bucket);
  one.store(keys);
  Site other(bucket);
  REQUIRE(serves(other.cache, keys));

  const bool is_reset = GENERATE(true, false);
  if (is_reset) {
    const Result<Epoch> epoch = one.cache.reset().wait();
    CHECK((epoch.ok() && epoch->counter == 1));
  } else {
    CHECK(one.cache.remove(std::span(keys).subspan(3)).wait().ok());
  }
  const std::size_t left = is_reset ? 0 : 3;
  CHECK(prefix(one.cache, keys) == left);
  CHECK(prefix(Site(bucket).cache, keys) == left);
  other.world.advance(poll_time);
  CHECK(prefix(other.cache, keys) == left);
  CHECK(load_codes(other.cache, keys).back() == Code::miss);

  // The same keys can be saved again, and the marker does not touch them then.
  one.store(std::span(keys).subspan(left), 1);
  one.world.advance(poll_time);
  other.world.advance(poll_time);
  for (const Site* site : {&one, &other})
    CHECK(serves(site->cache, std::span(keys).subspan(left), 1));
  CHECK(bucket->named(".blocks").size() == (is_reset ? 1 : 2));
}

TEST_CASE("An object that arrives after a removal does not bring its blocks back") {
  const auto bucket = std::make_shared<SimBucket>();
  Site slow(bucket);
  Site remover(bucket);
  REQUIRE(put(slow.cache, chain(1, 4)).ok());
  slow.world.run_until_idle();
  REQUIRE(remover.cache.remove(chain(1, 2)).wait().ok());
  REQUIRE(slow.cache.flush().wait().ok());
  CHECK(load_codes(Site(bucket).cache, chain(1, 4)) ==
        Codes{Code::miss, Code::miss, Code::ok, Code::ok});
}

TEST_CASE("A block that is being read when it is removed does not stay in the pool") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 4);
  Site(bucket).store(keys);
  Site site(bucket, {.seed = GENERATE(range<std::uint64_t>(1, 40))});
  Blocks blocks(keys.size(), stored_block_bytes);
  const auto load = site.cache.load(keys, blocks);
  REQUIRE(site.cache.remove(keys).wait().ok());
  (void)load.wait();
  CHECK(load_codes(site.cache, keys) == Codes(4, Code::miss));
  CHECK(site.world.leaks().empty());
}

TEST_CASE("A disk applies the markers that it has missed, and no marker twice") {
  const auto bucket = std::make_shared<SimBucket>();
  SimDisk disk;
  {
    Site site(bucket, {.disk = &disk});
    REQUIRE(site.cache.reset().wait().ok());
    REQUIRE(site.cache.remove(chain(1, 1)).wait().ok());
    site.store(chain(1, 6));
  }
  REQUIRE(Site(bucket).cache.remove(std::array{chain(1, 6).back()}).wait().ok());

  Site restarted(bucket, {.disk = &disk});
  CHECK(prefix(restarted.cache, chain(1, 6)) == 5);
  CHECK(serves(restarted.cache, chain(1, 5)));
  CHECK(restarted.statistics().hits.disk == 5);
}

TEST_CASE("Without the store a removal is incomplete, holds here, and is recorded later") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 4);
  Site site(bucket);
  site.store(keys);
  const bool hangs = GENERATE(true, false);
  hangs ? site.world.freeze("store_io") : (void)(bucket->is_down = true);
  const Status status = GENERATE(true, false) ? site.cache.reset().wait().status()
                                              : site.cache.remove(keys).wait().status();
  CHECK(status.code() == Code::incomplete);
  CHECK(names_store(status));
  CHECK(load_codes(site.cache, keys) == Codes(4, Code::miss));

  site.world.thaw();
  bucket->is_down = false;
  site.world.advance(poll_time);
  CHECK(prefix(site.cache, keys) == 0);
  CHECK(prefix(Site(bucket).cache, keys) == 0);
  CHECK(site.world.leaks().empty());
}

TEST_CASE("Markers are compacted, and a node that slept through that still applies them") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 220);
  Site remover(bucket);
  remover.store(keys);
  Site sleeper(bucket);
  REQUIRE(serves(sleeper.cache, keys));
  for (std::size_t i = 20; i < keys.size(); ++i) {
    REQUIRE(remover.cache.remove(std::span(keys).subspan(i, 1)).wait().ok());
  }
  remover.world.advance(poll_time);
  CHECK(bucket->named(".marker").size() < 100);
  CHECK(bucket->named(".summary").size() == 1);

  // By the sleeper's last listing, the next number is that of an erased marker.
  REQUIRE(sleeper.cache.remove(std::span(keys).subspan(19, 1)).wait().ok());
  Codes expected(keys.size(), Code::miss);
  std::fill_n(expected.begin(), 19, Code::ok);
  CHECK(load_codes(sleeper.cache, keys) == expected);
  CHECK(load_codes(Site(bucket).cache, keys) == expected);
}

TEST_CASE("A marker that is damaged or deleted counts as a reset") {
  const auto bucket = std::make_shared<SimBucket>();
  {
    Site site(bucket);
    site.store(chain(1, 4));
    REQUIRE(site.cache.remove(chain(1, 1)).wait().ok());
    REQUIRE(site.cache.remove(chain(9, 1)).wait().ok());
    site.store(chain(2, 4));
  }
  const std::string first = bucket->named(".marker").front();
  GENERATE(true, false) ? (void)bucket->objects.erase(first) : bucket->objects[first].pop_back();
  Site fresh(bucket);
  CHECK(load_codes(fresh.cache, chain(1, 4)) == Codes(4, Code::miss));
  CHECK(serves(fresh.cache, chain(2, 4)));
}

TEST_CASE("A store that was emptied is used again, and its new markers count") {
  const auto bucket = std::make_shared<SimBucket>();
  Site site(bucket);
  for (int i = 0; i < 3; ++i) REQUIRE(site.cache.remove(chain(9, 1)).wait().ok());
  site.store(chain(1, 4));
  bucket->objects.clear();
  site.world.advance(poll_time);
  site.store(chain(2, 4));

  Site other(bucket);
  CHECK(serves(other.cache, chain(2, 4)));
  REQUIRE(other.cache.remove(chain(1, 4)).wait().ok());
  site.world.advance(poll_time);
  CHECK(prefix(site.cache, chain(1, 4)) == 0);
  CHECK(serves(site.cache, chain(2, 4)));
}

TEST_CASE("A removal that names no block removes nothing") {
  const auto bucket = std::make_shared<SimBucket>();
  Site site(bucket);
  site.store(chain(1, 4));
  CHECK(site.cache.remove({}).wait().ok());
  CHECK(site.cache.remove(chain(1, 2), {.skip = std::vector{true, true}}).wait().ok());
  CHECK(bucket->named(".marker").empty());
  CHECK(serves(site.cache, chain(1, 4)));
}

TEST_CASE("A disk that is added does not spare the others the markers that it has applied") {
  const auto bucket = std::make_shared<SimBucket>();
  SimDisk own(1);
  SimDisk added(2);
  added.path = "/added";
  Site(bucket, {.disk = &own}).store(chain(1, 8));
  REQUIRE(Site(bucket, {.disk = &added}).cache.remove(chain(1, 1)).wait().ok());
  WorldOptions options;
  options.disks = GENERATE(true, false) ? std::vector{&own, &added} : std::vector{&added, &own};
  const Site both(bucket, std::move(options));
  CHECK(load_codes(both.cache, chain(1, 2)) == Codes{Code::miss, Code::ok});
}

}  // namespace kvactor::test
