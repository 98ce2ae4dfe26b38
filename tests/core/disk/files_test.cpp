#include <array>
#include <set>

#include <sys/stat.h>

#include "core/disk/format.hpp"
#include "tests/core/disk/real.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

constexpr std::uint64_t real_block_bytes = 100_KiB;
const std::string first_data = "kvactor-2-000000000001.data";

void fill_and_stop(const RealDisk& disk, std::size_t blocks) {
  const Runtime runtime = disk.start();
  REQUIRE(put(*runtime.open(spec_of(real_block_bytes)), chain(1, blocks)).ok());
  REQUIRE(runtime.open(spec_of(real_block_bytes))->flush().wait().ok());
}

TEST_CASE("blocks go through real files, with a ring, a ring of one and none") {
  const Backends::Parameters posix = GENERATE(as<Backends::Parameters>(), Backends::Parameters(),
                                              Backends::Parameters{{"kernel_queue_size", "1"}},
                                              Backends::Parameters{{"use_uring", "False"}});
  const bool in_memory = fs::is_directory("/dev/shm") && GENERATE(false, true);
  const RealDisk disk(in_memory ? fs::path("/dev/shm") : fs::temp_directory_path());
  Config config = disk.config(48_MiB);
  config.backends = Backends::none().add("POSIX", posix);
  const std::map<std::uint64_t, std::size_t> blocks_by_size{
      {70, 3000}, {4097, 500}, {3_MiB + 1, 8}};
  for (const bool is_warm : {false, true}) {
    const Runtime runtime = *Runtime::start(config);
    for (const auto& [size_bytes, blocks] : blocks_by_size) {
      const Cache cache = *runtime.open(spec_of(size_bytes));
      CHECK(prefix(cache, chain(1, blocks)) == (is_warm ? blocks : 0));
      REQUIRE(put(cache, chain(1, blocks)).ok());
      REQUIRE(cache.flush().wait().ok());
      CHECK(serves(cache, chain(1, blocks)));
    }
    CHECK(runtime.statistics().disk.io_errors == 0);
    if (is_warm) CHECK(runtime.statistics().hits.disk == 3508);
    if (posix.contains("use_uring")) CHECK_FALSE(runtime.statistics().disk.uses_io_uring);
  }
  CHECK(descriptors_of("kvactor") + descriptors_of("io_uring") == 0);
}

TEST_CASE("ten times the quota stays within it, as the file system counts") {
  constexpr std::uint64_t quota_bytes = 4_MiB;
  const RealDisk disk;
  const Runtime runtime = disk.start(quota_bytes);
  const Cache cache = *runtime.open(spec_of(real_block_bytes));
  for (std::uint64_t number = 1; number <= 100; ++number) {
    REQUIRE(put(cache, chain(number, 4)).ok());
    REQUIRE(cache.flush().wait().ok());
    std::uint64_t apparent_bytes = 0;
    std::uint64_t allocated_bytes = 0;
    for (const auto& entry : fs::directory_iterator(disk.folder)) {
      struct stat status {};
      REQUIRE(stat(entry.path().c_str(), &status) == 0);
      apparent_bytes += status.st_size;
      allocated_bytes += status.st_blocks * 512;
    }
    REQUIRE(std::max(apparent_bytes, allocated_bytes) <= quota_bytes);
  }
  CHECK(descriptors_of("(deleted)") == descriptors_of("memfd:kvactor"));
}

TEST_CASE("the folder and its files are private, whatever the umask") {
  const RealDisk disk;
  const mode_t before = umask(0);
  fill_and_stop(disk, 2);
  umask(before);
  CHECK(fs::status(disk.folder).permissions() == fs::perms::owner_all);
  fs::permissions(disk.folder / first_data, fs::perms::others_read, fs::perm_options::add);
  fill_and_stop(disk, 2);
  REQUIRE(disk.contents().size() == 2);
  for (const auto& entry : fs::directory_iterator(disk.folder)) {
    CHECK(entry.status().permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  }
}

TEST_CASE("files that are not kvactor's are left alone") {
  const RealDisk disk;
  fs::create_directories(disk.folder / "kvactor-1");
  for (const char* name : {"notes.txt", "kvactor.toml", "kvactor-1-7.data", "000000000001.index"}) {
    std::ofstream(disk.folder / name) << name;
  }
  const auto foreign = disk.contents();
  fill_and_stop(disk, 100);
  {
    const Runtime runtime = disk.start(1_MiB);
    const Cache cache = *runtime.open(spec_of(real_block_bytes));
    REQUIRE(put(cache, chain(2, 30)).ok());
    REQUIRE(cache.reset().wait().ok());
  }
  CHECK(std::ranges::includes(disk.contents(), foreign));
  CHECK(fs::is_directory(disk.folder / "kvactor-1"));
}

TEST_CASE("a link or a folder under one of kvactor's names is refused, and nothing is touched") {
  const RealDisk disk;
  fill_and_stop(disk, 2);
  const fs::path precious = disk.folder / "precious";
  std::ofstream(precious) << "precious";
  const fs::path impostor = disk.folder / "kvactor-2-000000000009.data";
  const int kind = GENERATE(0, 1, 2, 3);
  if (kind == 0) fs::create_symlink(precious, impostor);
  if (kind == 1) fs::create_hard_link(precious, impostor);
  if (kind == 2) fs::create_directory(impostor);
  if (kind == 3) REQUIRE(mkfifo(impostor.c_str(), 0600) == 0);
  const auto before = disk.contents();

  const Result<Runtime> runtime = Runtime::start(disk.config());
  CHECK(runtime.code() == Code::invalid_config);
  CHECK_THAT(runtime.message(), says(impostor.filename()));
  CHECK((disk.contents() == before));
}

TEST_CASE("a folder with a newer format is refused, untouched") {
  const RealDisk disk;
  fill_and_stop(disk, 30);
  std::ofstream(disk.folder / "kvactor-3-000000000002.index") << "from the future";
  const auto before = disk.contents();
  const Result<Runtime> runtime = Runtime::start(disk.config(1_MiB));
  CHECK(runtime.code() == Code::invalid_config);
  CHECK_THAT(runtime.message(), says("format 3") && says(disk.folder));
  CHECK((disk.contents() == before));
}

TEST_CASE("a path that cannot be a folder is refused with its cause") {
  RealDisk disk;
  std::ofstream(disk.scratch.path() / "file") << "x";
  disk.folder = disk.scratch.path() / GENERATE("file", "file/below");
  const Result<Runtime> runtime = Runtime::start(disk.config());
  CHECK(runtime.code() == Code::file_io_error);
  CHECK_THAT(runtime.message(), says("disk.path") && says("Not a directory"));
}

TEST_CASE("a real file that is damaged between match and load costs just its blocks") {
  const RealDisk disk;
  fill_and_stop(disk, 4);
  const Runtime runtime = disk.start();
  const Cache cache = *runtime.open(spec_of(real_block_bytes));
  const auto keys = chain(1, 4);
  REQUIRE(prefix(cache, keys) == 4);
  if (GENERATE(false, true)) {
    fs::resize_file(disk.folder / first_data, 3 * real_block_bytes + 99);
  } else {
    std::fstream file(disk.folder / first_data, std::ios::in | std::ios::out | std::ios::binary);
    file.seekp(3 * real_block_bytes + 70'000) << "damage";
  }
  Blocks blocks(4, real_block_bytes);
  CHECK(cache.load(keys, blocks).wait()->codes ==
        Codes{Code::ok, Code::ok, Code::ok, Code::checksum_mismatch});
  CHECK(prefix(cache, keys) == 3);
  CHECK(serves(cache, std::span(keys).first(3)));
}

TEST_CASE("a folder that is deleted under a running tier is made again") {
  const RealDisk disk;
  fill_and_stop(disk, 4);
  {
    const Runtime runtime = disk.start();
    const Cache cache = *runtime.open(spec_of(real_block_bytes));
    fs::remove_all(disk.folder);
    CHECK(serves(cache, chain(1, 4)));
    REQUIRE(put(cache, chain(2, 4)).ok());
    for (int attempt = 0; attempt < 3; ++attempt) (void)cache.flush().wait();
    CHECK(cache.flush().wait().ok());
  }
  CHECK(serves(*disk.start().open(spec_of(real_block_bytes)), chain(2, 4)));
}

TEST_CASE("a tier whose folder was deleted keeps out of another's in its place") {
  const RealDisk disk;
  const Runtime runtime = disk.start();
  fs::remove_all(disk.folder);
  fill_and_stop(disk, 4);
  const auto before = disk.contents();
  const Cache cache = *runtime.open(spec_of(real_block_bytes));
  REQUIRE(put(cache, chain(2, 4)).ok());
  CHECK(cache.flush().wait().code() == Code::file_io_error);
  CHECK((disk.contents() == before));
}

TEST_CASE("the writes of two processes have different ids") {
  std::set<std::uint64_t> ids;
  for (const RealDisk& disk : std::array<RealDisk, 2>{RealDisk(), RealDisk()}) {
    fill_and_stop(disk, 1);
    core::disk::Cell cell;
    const std::string index = disk.contents().at("kvactor-2-000000000001.index");
    for (std::size_t at = 0; cell.size_bytes == 0; at += sizeof cell) {
      std::copy_n(&index.at(at), sizeof cell, reinterpret_cast<char*>(&cell));
    }
    ids.insert(cell.write);
  }
  CHECK(ids.size() == 2);
}

}  // namespace
}  // namespace kvactor::test
