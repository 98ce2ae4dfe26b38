#include <cstring>

#include "core/disk/record.hpp"
#include "tests/core/disk/simulated.hpp"

namespace kvactor::test {
namespace {

std::vector<std::byte>& only(SimDisk& disk, const char* suffix) {
  REQUIRE(disk.names(suffix).size() == 1);
  return disk.bytes(disk.names(suffix).front());
}

/// The cells that the spec's text takes at the start of the only index.
std::uint32_t text_cells(SimDisk& disk) {
  core::disk::Cell head;
  std::memcpy(&head, only(disk, ".index").data(), sizeof head);
  REQUIRE(kind_of(head) == core::disk::RecordKind::text);
  return cells_of(head);
}

/// Changes a cell after that text, and gives it the right seal again.
template <class Change>
void rewrite_cell(SimDisk& disk, std::uint32_t index, Change change) {
  index += text_cells(disk);
  core::disk::Cell cell;
  std::byte* bytes = &only(disk, ".index").at(index * sizeof cell);
  std::memcpy(&cell, bytes, sizeof cell);
  change(cell);
  cell.seal = seal_of(cell, core::disk::parse_name(disk.names(".index").front())->region, index);
  std::memcpy(bytes, &cell, sizeof cell);
}

TEST_CASE("the checksum is CRC32C") {
  const auto digits = std::as_bytes(std::span("123456789", 9));
  CHECK(core::disk::checksum(digits) == 0xE3069283);
  CHECK(core::disk::checksum(digits.subspan(4), core::disk::checksum(digits.first(4))) ==
        0xE3069283);
}

TEST_CASE("only kvactor's own names are taken for its files") {
  using core::disk::parse_name;
  CHECK(parse_name("kvactor-1-000000000042.data")->region == 42);
  CHECK(parse_name("kvactor-2-000000000042.data")->region == 42);
  CHECK(parse_name("kvactor-3-000000000001.index")->is_of_later_format());
  for (const char* name : {"kvactor.toml", "kvactor-1-42.data", "kvactor-1-000000000042.data.bak",
                           "kvactor-01-000000000042.data", "kvactor-1-0000000000042.data",
                           "kvactor-0-000000000042.data", "kvactor-3-notes.txt", "kvactor-3.0.tar",
                           "kvactor-1-999999999999.data", "kvactor-1-000000000042.", "kvactor-"}) {
    CAPTURE(name);
    CHECK_FALSE(parse_name(name));
  }
}

TEST_CASE("damage between match and load fails just that block, once") {
  const std::uint64_t size_bytes = GENERATE(as<std::uint64_t>(), 128, 16_KiB, 900_KiB);
  const bool is_bad_sector = size_bytes >= 4_KiB && GENERATE(false, true);
  const std::uint64_t at = 2 * size_bytes - 1;
  SimDisk disk;
  const auto keys = chain(1, 4);
  put_on_disk(disk, keys, spec_of(size_bytes));
  Life life(disk, {}, spec_of(size_bytes));
  REQUIRE(prefix(life.cache, keys) == 4);

  if (is_bad_sector) {
    disk.faults = [at](const SimDisk::Call& call) {
      const bool covers = call.offset <= at && at < call.offset + call.size_bytes;
      return call.is(Action::read, ".data") && covers ? Fault::error : Fault::none;
    };
  } else {
    only(disk, ".data")[at] ^= std::byte{1};
  }
  const Code code = is_bad_sector ? Code::file_io_error : Code::checksum_mismatch;
  CHECK(checked_load(life.cache, keys) == Codes{Code::ok, code, Code::ok, Code::ok});
  CHECK(prefix(life.cache, keys) == 1);
  CHECK(life.disk().checksum_failures == (is_bad_sector ? 0 : 1));

  CHECK(put(life.cache, keys)->count(Code::ok) == 1);
  CHECK(serves(life.cache, keys));
  CHECK(life.world.leaks().empty());
}

TEST_CASE("a data file that is cut short costs the blocks past the cut") {
  SimDisk disk;
  const auto keys = chain(1, 8);
  put_on_disk(disk, keys);
  const bool is_running = GENERATE(false, true);
  if (!is_running) only(disk, ".data").resize(5 * block_bytes + 1000);
  Life life(disk);
  if (is_running) only(disk, ".data").resize(5 * block_bytes + 1000);
  CHECK(prefix(life.cache, keys) == (is_running ? 8 : 5));
  CHECK(loadable(life.cache, keys) == 5);
  CHECK(prefix(life.cache, keys) == 5);
}

TEST_CASE("any damaged byte of an index costs one record, and brings none back") {
  const CacheSpec spec = spec_of(100);
  const auto keys = chain(1, 4);
  const auto reset_keys = chain(2, 2);
  SimDisk disk;
  {
    Life life(disk, {}, spec);
    REQUIRE(put(life.cache, reset_keys).ok());
    REQUIRE(life.flush());
    REQUIRE(life.cache.reset().wait().ok());
    REQUIRE(put(life.cache, keys).ok());
    REQUIRE(life.flush());
    REQUIRE(life.cache.remove(std::span(keys).subspan(1, 1)).wait().ok());
  }
  const std::vector<std::byte> index = only(disk, ".index");
  const std::vector<std::byte> data = only(disk, ".data");
  constexpr std::size_t cell_bytes = sizeof(core::disk::Cell);
  const std::size_t first = text_cells(disk) + 3;
  for (std::size_t at = 0; at < (first + 5) * cell_bytes; ++at) {
    CAPTURE(at);
    only(disk, ".data") = data;
    (only(disk, ".index") = index)[at] ^= std::byte{0x04};
    // The text, two blank cells and the epoch's note come before the four records.
    Codes expected{Code::ok, Code::miss, Code::ok, Code::ok};
    if (const std::size_t cell = at / cell_bytes; cell >= first && cell < first + 4)
      expected[cell - first] = Code::miss;
    Life life(disk, {.pool_bytes = 64_KiB}, spec);
    REQUIRE(checked_load(life.cache, keys) == expected);
    REQUIRE(matching(life.cache, reset_keys) == 0);
  }
  CHECK(disk.warnings.front().find("damaged") != std::string::npos);
}

TEST_CASE("the note of an epoch counts, whatever its reserved fields hold") {
  const std::uint64_t offset = GENERATE(as<std::uint64_t>(), 1, 1_GiB, UINT64_MAX);
  SimDisk disk;
  const auto keys = chain(1, 2);
  put_on_disk(disk, keys);
  // What a crash leaves when a reset has written its note, and has erased nothing yet.
  rewrite_cell(disk, 1, [offset](core::disk::Cell& cell) {
    std::vector<core::disk::Cell> note;
    append_record(note, 0, {cell.identity, {1, 7}, core::disk::Note{}});
    cell = note.at(0);
    cell.write = UINT64_MAX;
    cell.offset = offset;
  });
  CHECK(matching(Life(disk).cache, keys) == 0);
  CHECK(disk.warnings.empty());
}

TEST_CASE("a record whose write id is out of range is damaged") {
  SimDisk disk;
  const auto keys = chain(1, 2);
  put_on_disk(disk, keys);
  rewrite_cell(disk, 0, [](core::disk::Cell& cell) { cell.write |= std::uint64_t{1} << 62U; });
  Life life(disk);
  CHECK(life.cache.match(keys, Query::batch()).wait()->codes == Codes{Code::miss, Code::ok});
  CHECK(loadable(life.cache, keys) == 1);
}

TEST_CASE("a part with an unknown codec is not served, and cannot outlive a removal") {
  constexpr std::size_t codec_at = 21;
  SimDisk disk;
  const auto keys = chain(1, 2);
  put_on_disk(disk, keys);
  rewrite_cell(disk, 0, [](core::disk::Cell& cell) { cell.payload[codec_at] = std::byte{1}; });
  {
    Life life(disk);
    CHECK(checked_load(life.cache, keys) == Codes{Code::miss, Code::ok});
    CHECK(life.cache.remove(std::span(keys).first(1)).wait().ok());
    CHECK(disk.warnings.empty());
  }
  disk.lose_power();
  rewrite_cell(disk, 0, [](const core::disk::Cell& cell) { CHECK(cell.seal == 0); });
}

TEST_CASE("a large record needs all its cells, and its neighbours do not") {
  SimDisk disk;
  const auto keys = chain(1, 3);
  put_on_disk(disk, keys, spec_of(1_MiB));
  only(disk, ".index")[(text_cells(disk) + GENERATE(2, 3)) * sizeof(core::disk::Cell) + 80] ^=
      std::byte{1};
  CHECK(checked_load(Life(disk, {}, spec_of(1_MiB)).cache, keys) ==
        Codes{Code::ok, Code::miss, Code::ok});
}

TEST_CASE("an index page that is written to the wrong place revives nothing") {
  SimDisk disk;
  // With the two cells of the spec's text, these fill two pages.
  const auto keys = chain(1, 62);
  put_on_disk(disk, keys);
  const std::vector<std::byte> before = only(disk, ".index");
  REQUIRE(Life(disk).cache.remove(std::span(keys).first(30)).wait().ok());
  std::copy_n(before.begin(), 4_KiB, only(disk, ".index").begin() + 4_KiB);
  CHECK(matching(Life(disk).cache, keys) == 0);
}

TEST_CASE("a file that is missing, empty or garbage costs its own region") {
  const char* suffix = GENERATE(".index", ".data");
  const int kind = GENERATE(0, 1, 2, 3);
  SimDisk disk;
  const auto keys = chain(1, 45);
  {
    Life life(disk, {.disk_bytes = 4_MiB});
    REQUIRE(put(life.cache, keys).ok());
  }
  REQUIRE(disk.names(suffix).size() == 3);
  const std::string name = disk.names(suffix)[1];
  if (kind == 0) disk.erase(name);
  if (kind == 1) disk.bytes(name).resize(0);
  if (kind == 2) disk.bytes(name).resize(77);
  if (kind == 3) fill(disk.bytes(name), {7, 7});

  Life life(disk, {.disk_bytes = 4_MiB});
  CHECK(disk.names(".index").size() == disk.names(".data").size());
  CHECK(loadable(life.cache, keys) == 30);
  CHECK(put(life.cache, keys)->count(Code::ok) == 15);
  CHECK(life.flush());
}

TEST_CASE("writes that the disk loses, tears, misdirects or flips never give a wrong byte") {
  const Fault fault = GENERATE(Fault::lost, Fault::torn, Fault::misdirected, Fault::flipped);
  const char* suffix = GENERATE(".data", ".index");
  CAPTURE(fault, suffix);
  SimDisk disk;
  std::size_t writes = 0;
  std::size_t faults = 0;
  disk.faults = [&](const SimDisk::Call& call) {
    if (!call.is(Action::write, suffix) || ++writes % 10 != 0) return Fault::none;
    ++faults;
    return fault;
  };
  const auto keys = chain(1, 100);
  {
    Life life(disk, {.disk_bytes = 32_MiB});
    for (const Key& key : keys) {
      REQUIRE(put(life.cache, {&key, 1}).ok());
      REQUIRE(life.flush());
    }
  }
  REQUIRE(faults >= 10);
  // An index write is read back and repeated. A stray write also harms what it lands on.
  const bool is_data = suffix == std::string(".data");
  const std::size_t stray = fault != Fault::misdirected ? 0 : is_data ? 2 * faults : 96;
  Life life(disk);
  const std::size_t loaded = loadable(life.cache, keys);
  CHECK(loaded >= keys.size() - (is_data ? faults : 0) - stray);
  CHECK(matching(life.cache, keys) == loaded);
}

TEST_CASE("files that are deleted under a running tier fail a flush, and then it heals") {
  SimDisk disk;
  {
    Life life(disk);
    REQUIRE(put(life.cache, chain(1, 4)).ok());
    REQUIRE(life.flush());
    for (const std::string& name : disk.names()) disk.erase(name);
    CHECK_FALSE(life.flush());
    REQUIRE(put(life.cache, chain(2, 4)).ok());
    CHECK((life.flush() || life.flush()));
  }
  Life life(disk);
  CHECK(serves(life.cache, chain(1, 4)));
  CHECK(serves(life.cache, chain(2, 4)));
}

TEST_CASE("blocks that only deleted files have are kept, as far as the pool has free room") {
  const bool has_room = GENERATE(true, false);
  const std::vector<Key> old_keys = chain(1, has_room ? 8 : 8_MiB / block_bytes);
  SimDisk disk;
  {
    const Life life(disk, {.pool_bytes = 16_MiB});
    REQUIRE(put(life.cache, old_keys).ok());
    REQUIRE(life.flush());
  }
  std::size_t kept = 0;
  {
    const Life life(disk);
    REQUIRE(put(life.cache, chain(2, 4)).ok());
    REQUIRE(life.flush());
    for (const std::string& name : disk.names()) disk.erase(name);
    CHECK_FALSE(life.flush());
    REQUIRE(life.cache.remove(std::span(old_keys).first(1)).wait().ok());
    CHECK((life.flush() || life.flush()));
    kept = matching(life.cache, old_keys);
    CHECK(kept >= (has_room ? 7 : 3_MiB / block_bytes));
  }
  const Life life(disk);
  CHECK(loadable(life.cache, old_keys) == kept);
  CHECK(prefix(life.cache, old_keys) == 0);
  CHECK(serves(life.cache, chain(2, 4)));
}

TEST_CASE("the blocks of deleted files evict none for memory.max_blocks") {
  SimDisk disk;
  {
    const Life life(disk);
    REQUIRE(put(life.cache, chain(1, 16)).ok());
    REQUIRE(life.flush());
  }
  const Life life(disk, {.pool_bytes = 4_MiB, .max_blocks = 8});
  REQUIRE(put(life.cache, chain(2, 4)).ok());
  REQUIRE(life.flush());
  for (const std::string& name : disk.names()) disk.erase(name);
  CHECK_FALSE(life.flush());
  CHECK((life.flush() || life.flush()));
  CHECK(matching(life.cache, chain(1, 16)) == 4);
  CHECK(serves(life.cache, chain(2, 4)));
}

}  // namespace
}  // namespace kvactor::test
