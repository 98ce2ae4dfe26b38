#include "core/disk/members/recheck.hpp"

#include "tests/core/pool/checked_pool.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a part that is gone since its check is not reported as found") {
  CheckedPool pool(64_KiB, {{4_KiB}});
  const std::vector<Key> keys{{0, 1}, {0, 2}};
  REQUIRE(pool.save(0, keys));
  const core::disk::Disks disks(2);
  core::disk::Rechecks rechecks(pool.pool(), disks, [](core::EntryId) {});
  rechecks.add_gained(0, {{keys[0], 1, 0}, {keys[1], 1, 0}});
  rechecks.advance();
  pool.pool().remove(0, pool.items(0, std::span(keys).first(1)));

  const std::vector<core::Written> found = rechecks.take_found().at(0);
  REQUIRE(found.size() == 1);
  CHECK(found[0].key == keys[1]);
}

}  // namespace
}  // namespace kvactor::test
