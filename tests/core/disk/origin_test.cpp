#include "core/model/shape.hpp"
#include "tests/core/disk/simulated.hpp"
#include "tests/support/disk_records.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("a part keeps the time of its first save when it is read and written again") {
  using namespace std::chrono_literals;
  const auto first_day = std::chrono::sys_days(std::chrono::year(2031) / 5 / 6);
  const auto keys = chain(1, 3);
  SimDisk disk;
  {
    Life life(disk, {.disk_bytes = 1_MiB, .started_at = first_day});
    life.world.advance(90s);
    REQUIRE(put(life.cache, keys).ok());
    REQUIRE(life.flush());
  }
  const std::string first_index = disk.names(".index").front();

  // The first block is in use, so it is written again before its region goes.
  Life life(disk, {.disk_bytes = 1_MiB, .started_at = first_day + 24h});
  for (std::uint64_t number = 2; number < 50; ++number) {
    put_chains(life, number, number + 1);
    REQUIRE(serves(life.cache, std::span(keys).first(1)));
  }
  REQUIRE(life.flush());
  REQUIRE(disk.names(".index").front() != first_index);
  std::size_t copies = 0;
  for (const auto& part : records_on<core::disk::PartRecord>(disk)) {
    const bool is_old = std::ranges::count(keys, part.key) != 0;
    copies += is_old ? 1 : 0;
    CHECK(part.descriptor.saved_at == (is_old ? first_day + 90s : first_day + 24h));
  }
  CHECK(copies != 0);
}

TEST_CASE("each region has the text of its caches once, so it lasts as long as their parts") {
  SimDisk disk;
  const CacheSpec tiny = spec_of(100);
  {
    Life life(disk, {.disk_bytes = 4_MiB});
    const Cache other = life.world.open(tiny);
    for (std::uint64_t number = 0; number < 200; ++number) {
      REQUIRE(put(life.cache, chain(number, 2)).ok());
      REQUIRE(put(other, chain(number, 2)).ok());
    }
    REQUIRE(life.flush());
  }
  const auto texts = records_on<core::disk::Text>(disk);
  for (const CacheSpec& spec : {tiny, spec_of(block_bytes)}) {
    const core::disk::Text text{core::no_tenant, core::Shape::from(spec)->identity()};
    const auto count = static_cast<std::size_t>(std::ranges::count(texts, text));
    // The newest region may have parts of only one of the two.
    CHECK(count + 1 >= disk.names(".index").size());
    CHECK(count <= disk.names(".index").size());
  }
}

}  // namespace
}  // namespace kvactor::test
