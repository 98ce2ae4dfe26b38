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

/// What a new process finds in these regions.
core::disk::Holdings restored(core::disk::Catalog& before, const Key& identity) {
  core::disk::Catalog after;
  after.regions = std::move(before.regions);
  return after.restore().at(identity);
}

TEST_CASE("the store's position in the newest note counts, and survives a reset", "[catalog]") {
  const Key identity{1, 1};
  core::disk::Catalog catalog;
  catalog.add_cache(0, identity, 1);
  core::disk::Region& region = catalog.regions[0];
  catalog.set_mark(0, {3, 30});
  for (const core::disk::Mark position : {core::disk::Mark{9, 90}, {2, 20}}) {
    catalog.set_store_position(0, position);
    REQUIRE(catalog.has_unnoted_epoch());
    catalog.note_epoch(&region);
  }
  catalog.set_store_position(0, {2, 20});
  CHECK_FALSE(catalog.has_unnoted_epoch());

  const bool resets = GENERATE(false, true);
  if (resets) {
    catalog.reset(0, {1, 5});
    catalog.sweep();
    catalog.note_epoch(&region);
  }
  const core::disk::Holdings found = restored(catalog, identity);
  CHECK(found.store_position == core::disk::Mark{2, 20});
  CHECK(found.mark == (resets ? core::disk::Mark{} : core::disk::Mark{3, 30}));
}

TEST_CASE("a note that ages out is written again only if it is the last word", "[catalog]") {
  core::disk::Catalog catalog;
  catalog.add_cache(0, {1, 1}, 1);
  core::disk::Region& region = catalog.regions[0];
  for (const std::uint64_t count : {1, 2}) {
    catalog.set_store_position(0, {count, 7});
    catalog.note_epoch(&region);
  }
  catalog.discard(region, 0, core::disk::Catalog::Cause::age);
  CHECK_FALSE(catalog.has_unnoted_epoch());
  catalog.discard(region, 1, core::disk::Catalog::Cause::age);
  CHECK(catalog.has_unnoted_epoch());
}

TEST_CASE("a record is read whole across the chunks of an index", "[catalog]") {
  core::disk::Catalog catalog;
  catalog.add_cache(0, {1, 1}, 1);
  core::disk::Region& region = catalog.regions[0];
  region.cells.resize(core::disk::IndexImage::chunk_cells - 1);
  core::PartDescriptor descriptor{.owner = 9, .size_bytes = 2_MiB};
  for (std::uint32_t piece = 0; piece < 32; ++piece) descriptor.checksums.push_back(piece + 1);
  REQUIRE(catalog.append(region, 0, {{0, 7}}, 0, descriptor));
  CHECK(catalog.descriptor_at(catalog.find(0, {0, 7}, 0)) == descriptor);
}

}  // namespace
}  // namespace kvactor::test
