#include "core/disk/catalog.hpp"

#include <utility>

#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a part that has two records is found once after a restart", "[catalog]") {
  const Key identity{1, 1};
  core::disk::Catalog before;
  before.add_cache(0, identity, 1);
  // A part in use is written again when its record is old, and that record stays as a fallback.
  for (const std::uint64_t number : {1, 2}) {
    core::disk::Region& region = before.regions[number];
    region.number = number;
    REQUIRE(before.append(region, 0, {{0, 7}}, 0, {.owner = 9, .size_bytes = 1, .checksums = {0}}));
  }

  core::disk::Catalog after;
  after.regions = std::move(before.regions);
  const core::disk::Holdings found = after.restore().at(identity);
  REQUIRE(found.parts.size() == 1);
  CHECK(found.parts[0].key == Key{0, 7});
  CHECK(found.parts[0].write == 9);
}

}  // namespace
}  // namespace kvactor::test
