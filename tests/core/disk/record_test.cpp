#include "core/disk/record.hpp"

#include <random>

#include "core/model/limits.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using core::disk::Cell;
using core::disk::Record;

constexpr std::uint64_t container = 42;

Record random_record(std::mt19937_64& random) {
  Record record{{random(), random()}, {random(), random()}};
  const std::uint64_t kind = random() % 3;
  if (kind == 0) {
    core::PartDescriptor descriptor{
        .owner = random() >> 2U,
        .size_bytes = 1 + random() % 4_MiB,
        .saved_at = core::WallTime(Duration(static_cast<std::int64_t>(random()))),
        .tenant = random()};
    while (descriptor.checksums.size() < descriptor.pieces()) {
      descriptor.checksums.push_back(static_cast<std::uint32_t>(random()));
    }
    const auto part = static_cast<std::uint32_t>(random() % core::max_parts);
    record.contents = core::disk::PartRecord{{random(), random()}, part, random(), descriptor};
  } else if (kind == 1) {
    record.contents = core::disk::Note{{random(), random()}, {random(), random()}};
  } else {
    std::string text(random() % 200, '\0');
    for (char& each : text) each = static_cast<char>(random());
    record.contents = core::disk::Text{random() % 2 == 0 ? core::no_tenant : random(), text};
  }
  return record;
}

TEST_CASE("records of every kind read back as they were written", "[record]") {
  std::mt19937_64 random(1);
  std::vector<Record> records;
  std::vector<Cell> cells;
  while (records.size() < 500)
    append_record(cells, container, records.emplace_back(random_record(random)));

  std::uint32_t index = 0;
  for (const Record& record : records) {
    REQUIRE(read_record(cells, index, container) == record);
    index += cells_of(cells[index]);
  }
  CHECK(index == cells.size());
  CHECK_FALSE(read_record(cells, index, container));
}

TEST_CASE("a record is refused if it is damaged, cut short or in the wrong place", "[record]") {
  std::vector<Cell> cells;
  append_record(cells, container, {{1, 2}, {}, core::disk::Text{5, std::string(100, 'x')}});
  REQUIRE(cells.size() == 3);
  REQUIRE(read_record(cells, 0, container));

  for (std::byte& each : std::as_writable_bytes(std::span(cells))) {
    each ^= std::byte{0x10};
    REQUIRE_FALSE(read_record(cells, 0, container));
    each ^= std::byte{0x10};
  }
  CHECK_FALSE(read_record(std::span(cells).first(2), 0, container));
  CHECK_FALSE(read_record(cells, 1, container));
  CHECK_FALSE(read_record(cells, 0, container + 1));
  cells.insert(cells.begin(), Cell());
  CHECK_FALSE(read_record(cells, 1, container));
}

TEST_CASE("a record of a later kind or codec can be stepped over", "[record]") {
  constexpr std::size_t kind_at = 20;
  constexpr std::size_t codec_at = 21;
  std::vector<Cell> cells;
  const core::PartDescriptor part{
      .owner = 1, .size_bytes = 1_MiB, .checksums = core::Checksums(16)};
  append_record(cells, container,
                {{1, 2}, {}, core::disk::PartRecord{.key = {}, .descriptor = part}});
  cells[0].payload[GENERATE(true, false) ? kind_at : codec_at] = std::byte{9};
  cells[0].seal = seal_of(cells[0], container, 0);
  CHECK(read_record(cells, 0, container) == Record{{1, 2}, {}, core::disk::UnknownRecord{}});
  CHECK(cells_of(cells[0]) == cells.size());
}

}  // namespace
}  // namespace kvactor::test
