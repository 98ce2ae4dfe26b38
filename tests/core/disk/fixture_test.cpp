// format-1/ was written by the first release. Every later one must open it, and it never changes.

#include <cstdlib>

#include "tests/core/disk/real.hpp"

namespace kvactor::test {
namespace {

const CacheSpec two_parts{.model = "fixture",
                          .revision = "r1",
                          .dtype = "bf16",
                          .layout = "NHD",
                          .block_tokens = 16,
                          .parts = {{"state", 100}, {"kv", 6000, 2}}};
const CacheSpec was_reset = spec_of(5000);
/// A part with two cells.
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

TEST_CASE("a folder in format 1 opens whole") {
  const RealDisk disk;
  fs::create_directories(disk.folder);
  fs::copy(KVACTOR_FIXTURES "/format-1", disk.folder);
  check_fixture(disk.start());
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
