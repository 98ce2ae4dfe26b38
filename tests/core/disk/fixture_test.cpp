// Each format-N/ and label-N/ is as the first release with that format wrote it. Every later
// release must open it, and it never changes.

#include <cstdlib>

#include "backends/file/posix_folder.hpp"
#include "core/disk/members/label.hpp"
#include "core/disk/recovery.hpp"
#include "core/model/keys.hpp"
#include "core/model/shape.hpp"
#include "tests/core/disk/real.hpp"
#include "tests/core/disk/simulated.hpp"

namespace kvactor::test {
namespace {

const CacheSpec two_parts{.model = "fixture",
                          .revision = "r1",
                          .dtype = "bf16",
                          .layout = "NHD",
                          .block_tokens = 16,
                          .parts = {{"state", 100}, {"kv", 6000, 2}}};
const CacheSpec was_reset = spec_of(5000);
/// A part with two cells, in either format.
const CacheSpec large = spec_of(832_KiB + 1);

/// Mostly zeros, to keep the repository small, and different in each piece.
Blocks sparse_block() {
  Blocks blocks(1, large.parts[0].size_bytes);
  set_all(blocks.all(), std::byte{0});
  for (std::size_t at = 0; at < blocks.all().size(); at += 64_KiB) {
    blocks.all()[at] = static_cast<std::byte>(1 + at / 64_KiB);
  }
  return blocks;
}

/// Chain 1 of the first cache without its third block, chain 2 in the second cache's epoch 1, and
/// one large block.
void write_fixture(const Runtime& runtime) {
  const Cache first = *runtime.open(two_parts);
  const Cache second = *runtime.open(was_reset);
  REQUIRE(put(first, chain(1, 4)).ok());
  REQUIRE(put(second, chain(1, 2)).ok());
  REQUIRE(first.flush().wait().ok());
  REQUIRE(first.remove(std::vector{chain(1, 4)[2]}).wait().ok());
  REQUIRE(second.reset().wait().ok());
  REQUIRE(put(second, chain(2, 2)).ok());
  Blocks block = sparse_block();
  REQUIRE(runtime.open(large)->save(chain(1, 1), block).wait().ok());
  REQUIRE(first.flush().wait().ok());
}

void check_fixture(const Runtime& runtime) {
  const Cache first = *runtime.open(two_parts);
  const auto keys = chain(1, 4);
  CHECK(first.match(keys, Query::batch()).wait()->codes ==
        Codes{Code::ok, Code::ok, Code::miss, Code::ok});
  CHECK(serves(first, std::vector{keys[0], keys[1], keys[3]}));

  const Cache second = *runtime.open(was_reset);
  CHECK(prefix(second, chain(1, 2)) == 0);
  CHECK(serves(second, chain(2, 2)));
  CHECK(second.reset().wait()->counter == 2);

  Blocks block(1, large.parts[0].size_bytes);
  CHECK(runtime.open(large)->load(chain(1, 1), block).wait().ok());
  CHECK(same_bytes(block.all(), sparse_block().all()));
}

void copy_fixture(const RealDisk& disk, const char* name) {
  fs::create_directories(disk.folder);
  fs::copy(fs::path(KVACTOR_FIXTURES) / name, disk.folder);
}

/// Puts the files of format 1 on a simulated disk, durably.
void copy_format_1(SimDisk& disk) {
  RealDisk fixture;
  fixture.folder = KVACTOR_FIXTURES "/format-1";
  for (const auto& [name, bytes] : fixture.contents()) {
    const auto contents = std::as_bytes(std::span(bytes));
    disk.put(name, {contents.begin(), contents.end()});
  }
}

Key identity_of(const CacheSpec& spec) {
  return core::digest(core::Shape::from(spec)->identity());
}

core::disk::Recovered read_folder(const RealDisk& disk) {
  const auto folder = backends::open_folder(disk.folder, [](bool) {});
  REQUIRE(folder.ok());
  Result<core::disk::Recovered> recovered = core::disk::recover(**folder, 64_MiB);
  REQUIRE(recovered.ok());
  return *std::move(recovered);
}

core::PartDescriptor first_part_of(const RealDisk& disk, const CacheSpec& spec) {
  const core::disk::Recovered recovered = read_folder(disk);
  recovered.catalog->add_cache(0, identity_of(spec), spec.parts.size());
  return recovered.catalog->descriptor_at(recovered.catalog->find(0, chain(1, 1)[0], 0));
}

TEST_CASE("a folder in any format opens whole") {
  const RealDisk disk;
  copy_fixture(disk, GENERATE("format-1", "format-2"));
  check_fixture(disk.start());
}

TEST_CASE("a folder in format 2 has the text of each spec, and dates its parts") {
  const RealDisk disk;
  copy_fixture(disk, "format-2");
  CHECK(read_folder(disk).holdings.at(identity_of(two_parts)).spec_text ==
        "7:fixture;2:r1;4:bf16;3:NHD;16;5:state;100;1;2:kv;6000;2;");
  const core::PartDescriptor part = first_part_of(disk, two_parts);
  CHECK(part.saved_at == core::WallTime(Duration(1798884686922687993)));
  CHECK(part.tenant == core::no_tenant);
}

TEST_CASE("a part of format 1 is as old as its data file, whatever is erased or cut off later") {
  const RealDisk disk;
  copy_fixture(disk, "format-1");
  const core::WallTime then = std::chrono::sys_days(std::chrono::year(2021) / 3 / 4);
  const fs::path data = disk.folder / "kvactor-1-000000000001.data";
  // As a killed process leaves it.
  fs::resize_file(data, fs::file_size(data) + 64_KiB);
  fs::last_write_time(data, std::chrono::file_clock::from_sys(then));
  REQUIRE(disk.start().open(two_parts)->remove(std::vector{chain(1, 4)[3]}).wait().ok());
  CHECK(first_part_of(disk, two_parts).saved_at == then);
}

TEST_CASE("a folder in format 1 stays so until something is written") {
  SimDisk disk;
  copy_format_1(disk);
  const auto names = disk.names();
  {
    Life life(disk, {}, two_parts);
    CHECK(serves(life.cache, chain(1, 2)));
    CHECK(life.cache.remove(chain(1, 1)).wait().ok());
  }
  CHECK(disk.names() == names);
  CHECK(loadable(Life(disk, {}, two_parts).cache, chain(1, 2)) == 1);
}

TEST_CASE("a crash at any call on a folder in format 1 loses nothing, and brings nothing back") {
  const bool loses_power = GENERATE(false, true);
  const auto keys = chain(1, 4);
  bool has_crashed = true;
  for (std::uint64_t fuse = 1; has_crashed; ++fuse) {
    CAPTURE(loses_power, fuse);
    SimDisk disk(fuse);
    copy_format_1(disk);
    std::uint64_t calls = 0;
    bool is_flushed = false;
    bool is_removed = false;
    bool is_reset = false;
    {
      Life life(disk, {.pool_bytes = 4_MiB, .seed = fuse}, two_parts);
      disk.faults = [&](const SimDisk::Call&) {
        return ++calls == fuse ? Fault::crash : Fault::none;
      };
      REQUIRE(put(life.cache, chain(3, 2)).ok());
      is_flushed = life.flush();
      is_removed = life.cache.remove(std::vector{keys[3]}).wait().ok();
      is_reset = life.world.open(was_reset).reset().wait().ok();
      has_crashed = disk.is_killed();
      loses_power ? disk.lose_power() : disk.kill();
    }
    disk.faults = nullptr;
    CHECK((has_crashed || (is_flushed && is_removed && is_reset)));
    if (is_flushed) CHECK(serves(Life(disk, {}, two_parts).cache, chain(3, 2)));

    // What a release that knows only format 1 would find, once the files that it refuses are gone.
    const auto check_old_blocks = [&] {
      Life life(disk, {}, two_parts);
      CHECK(serves(life.cache, chain(1, 2)));
      CHECK(matching(life.cache, std::vector{keys[2]}) == 0);
      if (is_removed) CHECK(matching(life.cache, std::vector{keys[3]}) == 0);
      if (is_reset) CHECK(matching(life.world.open(was_reset), chain(2, 2)) == 0);
      CHECK(matching(life.world.open(large), chain(1, 1)) == 1);
    };
    check_old_blocks();
    for (const std::string& name : disk.names()) {
      if (name.starts_with("kvactor-2-")) disk.erase(name);
    }
    check_old_blocks();
  }
}

TEST_CASE("a full folder in format 1 opens whole, and gives way to new blocks within its size") {
  // Its files take 946,176 bytes, which leaves no room for another region.
  constexpr std::uint64_t disk_bytes = 1_MiB;
  SimDisk disk;
  copy_format_1(disk);
  {
    Life life(disk, {.disk_bytes = disk_bytes}, two_parts);
    CHECK(matching(life.cache, chain(1, 4)) == 3);
    CHECK(matching(life.world.open(was_reset), chain(2, 2)) == 2);
    CHECK(matching(life.world.open(large), chain(1, 1)) == 1);
    put_chains(life, 10, 20);
    CHECK(life.flush());
  }
  CHECK(disk.warnings.empty());
  CHECK(disk.peak_bytes <= disk_bytes);
  CHECK(disk.names().front().starts_with("kvactor-2-"));
  CHECK(serves(Life(disk, {.disk_bytes = disk_bytes}, two_parts).cache, chain(10, 4)));
}

TEST_CASE("a label of format 1 is read whole, and written back the same") {
  const RealDisk disk;
  copy_fixture(disk, "label-1");
  const std::string bytes = disk.contents().begin()->second;
  const auto folder = backends::open_folder(disk.folder, [](bool) {});
  REQUIRE(folder.ok());
  const auto found = core::disk::read_label(**folder);
  REQUIRE(found.ok());
  const core::disk::LabelFile file = found->value_or(core::disk::LabelFile());
  CHECK((file.own_id == 12 && file.tier_id == 11));
  CHECK(file.label.members ==
        core::cluster::DiskList{{{11, {"/disk-0", 3, true}}, {12, {"/disk-1", 1, false}}}});
  CHECK((file.label.debts.at(21).disk == 11 && file.label.debts.at(21).identity == Key{31, 32}));
  CHECK(file.label.paid == std::vector<std::uint64_t>{22});

  REQUIRE(core::disk::write_label(**folder, file) == 0);
  CHECK(disk.contents().at("kvactor-label-1-000000000002") == bytes);
}

TEST_CASE("a folder that this release writes opens whole") {
  RealDisk disk;
  // How the fixture of a new format is made.
  if (const char* kept = std::getenv("KVACTOR_WRITE_FIXTURE")) disk.folder = kept;
  write_fixture(disk.start(2_MiB));
  const RealDisk copy;
  fs::create_directories(copy.folder);
  fs::copy(disk.folder, copy.folder);
  check_fixture(copy.start());
}

}  // namespace
}  // namespace kvactor::test
