// format-2/ is a store that the first release with a store has written. Every later release must
// read it, and it never changes.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "core/model/keys.hpp"
#include "core/model/shape.hpp"
#include "core/store/inventory.hpp"
#include "core/store/markers.hpp"
#include "core/store/object.hpp"
#include "tests/actors/store/rig.hpp"

namespace kvactor::test {
namespace {

const CacheSpec fixture_spec{.model = "fixture",
                             .revision = "r1",
                             .dtype = "bf16",
                             .layout = "NHD",
                             .block_tokens = 16,
                             .parts = {{"state", 100}, {"kv", 600, 2}}};

Key fixture_identity() {
  return core::digest(core::Shape::from(fixture_spec)->identity());
}

/// Chain 1 is from before a reset. Of chain 2, the second block is removed, the third is saved
/// again after its removal, and the fourth has lost a part. A summary has the first two markers.
std::shared_ptr<SimBucket> write_store() {
  auto bucket = std::make_shared<SimBucket>();
  const Site site(bucket, {}, fixture_spec);
  site.store(chain(1, 2));
  auto before_reset = bucket->objects;
  REQUIRE(site.cache.reset().wait().ok());
  const auto keys = chain(2, 4);
  site.store(keys);
  REQUIRE(site.cache.remove(std::array{keys[1]}).wait().ok());
  REQUIRE(site.cache.remove(std::array{keys[2]}).wait().ok());
  site.store(std::array{keys[2]}, 1);
  REQUIRE(site.cache.remove(std::array{keys[3]}, {.parts = {"kv"}}).wait().ok());
  bucket->objects.merge(before_reset);

  core::store::KnownLogs logs{{fixture_identity(), {}}};
  REQUIRE(read_logs(*bucket, logs, {}).ok());
  const std::string summary = logs.begin()->second.log->summary(fixture_identity(), 2).encode();
  REQUIRE(bucket
              ->create(core::store::markers_folder,
                       core::store::MarkerName{fixture_identity(), 2, true}.text(),
                       std::array{std::as_bytes(std::span(summary))}, {})
              .ok());
  for (int replaced = 0; replaced < 2; ++replaced) {
    bucket->objects.erase(bucket->named(".marker").front());
  }
  return bucket;
}

void check_store(const std::shared_ptr<SimBucket>& bucket) {
  REQUIRE(bucket->named(".blocks").size() == 3);
  Site site(bucket, {}, fixture_spec);
  const auto keys = chain(2, 4);
  CHECK(load_codes(site.cache, chain(1, 2)) == Codes(2, Code::miss));
  CHECK(site.cache.match(keys, Query::batch()).wait()->codes ==
        Codes{Code::ok, Code::miss, Code::ok, Code::miss});
  CHECK(site.cache.match(keys, Query::batch(), {.parts = {"state"}}).wait()->codes ==
        Codes{Code::ok, Code::miss, Code::ok, Code::ok});
  CHECK(serves(site.cache, std::array{keys[0]}));
  CHECK(serves(site.cache, std::array{keys[2]}, 1));
  CHECK(site.statistics().store.checksum_failures == 0);
  CHECK(site.cache.reset().wait()->counter == 2);
}

std::shared_ptr<SimBucket> read_fixture() {
  const std::filesystem::path root = KVACTOR_FIXTURES "/format-2";
  auto bucket = std::make_shared<SimBucket>();
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    if (!entry.is_regular_file()) continue;
    std::ifstream file(entry.path(), std::ios::binary);
    const std::string text(std::istreambuf_iterator<char>(file), {});
    const auto bytes = std::as_bytes(std::span(text));
    bucket->objects[entry.path().lexically_relative(root)].assign(bytes.begin(), bytes.end());
  }
  return bucket;
}

/// When the first part of the newest object was saved.
core::WallTime newest_saved_at(SimBucket& bucket) {
  const Result<core::store::ObjectSizes> objects = core::store::list_objects(bucket, {});
  REQUIRE((objects.ok() && !objects->empty()));
  const auto& [name, size_bytes] = *objects->rbegin();
  const auto manifest =
      read_manifest(bucket, name, size_bytes, core::Shape::from(fixture_spec)->part_bytes(), {});
  REQUIRE((manifest.ok() && !manifest->object->parts.empty()));
  return manifest->object->parts.front().descriptor.saved_at;
}

}  // namespace

TEST_CASE("A store in format 2 is read whole") {
  check_store(read_fixture());
}

TEST_CASE("A store that this release writes is read whole") {
  const std::shared_ptr<SimBucket> bucket = write_store();
  // How the fixture of a new format is made.
  if (const char* kept = std::getenv("KVACTOR_WRITE_FIXTURE")) {
    for (const auto& [name, bytes] : bucket->objects) {
      const std::filesystem::path path = std::filesystem::path(kept) / name;
      std::filesystem::create_directories(path.parent_path());
      std::ofstream(path, std::ios::binary)
          .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    }
  }
  check_store(bucket);
}

TEST_CASE("The time of the first save survives an upload, a load, and another upload") {
  const auto bucket = std::make_shared<SimBucket>();
  const auto keys = chain(1, 1);
  core::WallTime saved_at;
  {
    Site first(bucket, {}, fixture_spec);
    bucket->is_down = true;
    first.world.advance(poll_time);
    REQUIRE(put(first.cache, keys).ok());
    first.world.advance(1min);
    bucket->is_down = false;
    REQUIRE(first.cache.flush().wait().ok());
    saved_at = newest_saved_at(*bucket);
    const std::chrono::milliseconds uploaded_at(
        core::store::list_objects(*bucket, {})->begin()->first.created_ms);
    CHECK(saved_at != core::WallTime());
    CHECK(saved_at + 59s < core::WallTime(uploaded_at));
  }
  Site second(bucket, {}, fixture_spec);
  second.world.advance(5min);
  REQUIRE(serves(second.cache, keys));
  bucket->objects.erase(bucket->named(".blocks").front());
  second.world.advance(poll_time);
  second.store(keys);
  CHECK(newest_saved_at(*bucket) == saved_at);
}

}  // namespace kvactor::test
