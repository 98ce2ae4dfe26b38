// `serve --file-storage`, used with plain file calls as Tair's own transfer client uses it.

#include <csignal>
#include <set>

#include "tests/cli/program.hpp"
#include "tests/support/catch.hpp"
#include "tests/tair/http_client.hpp"
#include "tests/tair/rig.hpp"

namespace kvactor::test {
namespace {

namespace fs = std::filesystem;

fs::path path_of(const std::string& uri) {
  const std::size_t start = uri.find('/', std::string_view("file://").size());
  return uri.substr(start, uri.find('?') - start);
}

/// Starts a write, and fills the files of both specs.
WriteLocation write_files(MetaClient& meta, std::int64_t key, std::size_t size_bytes = spec_bytes) {
  WriteLocation write = start_write(meta, {key});
  for (const LocationSpecUnit& unit : write.locations.at(0)) {
    write_file(path_of(unit.uri), pattern(key, size_bytes));
  }
  return write;
}

std::uintmax_t bytes_in(const fs::path& folder) {
  std::uintmax_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) bytes += entry.file_size();
  }
  return bytes;
}

TEST_CASE("the URIs and the files have Tair's layout") {
  const Rig rig(Way::files);
  const Engine engine(rig, rig.setup().with("instance_id", R"("demo")"));
  const std::string root = rig.root() / "";
  CHECK_THAT(engine.meta->GetStorageConfig(), says(R"("type":"file")") &&
                                                  says(R"("global_unique_name":"files")") &&
                                                  says(R"("root_path":)" + json_string(root)));

  const std::string spec = "file://files" + root + "demo/tp0/";
  const UriStrVec uris = engine.put({0xab, -1}, {pattern(1), pattern(2)});
  CHECK(without_suffixes(uris.at(0)) == spec + "ab?size=1024");
  CHECK(without_suffixes(uris.at(1)) == spec + "ffffffffffffffff?size=1024");
  CHECK(contents_of(path_of(uris[0])) == pattern(1));
  finish_write(*engine.meta, write_files(*engine.meta, 3));
  CHECK(engine.get({3}) == Strings{pattern(3)});
}

TEST_CASE("a writer from before a restart has no file in common with one from after it") {
  const Rig rig(Way::files);
  const Setup setup = rig.setup();
  const UriStrVec late = uris_of(start_write(*rig.scheduler(setup), {1}).locations);
  rig.node().stop(SIGKILL);
  rig.node().start();
  const Engine engine(rig, setup);
  engine.put({1}, {pattern(2)});
  REQUIRE(save(*engine.worker, late, {pattern(1)}) == ER_OK);
  CHECK(engine.get({1}) == Strings{pattern(2)});
}

TEST_CASE("the files stay within the size, and those that are read stay longest") {
  const Rig rig(Way::files, {"--file-storage-size", "1MiB"});
  constexpr std::size_t size_bytes = 64 << 10;
  const Engine engine(rig, rig.setup().with("location_spec_infos", R"({"tp0":65536,"tp1":65536})"));
  std::map<std::int64_t, fs::path> paths;
  for (const std::int64_t key : keys_up_to(24)) {
    const WriteLocation write = write_files(*engine.meta, key, size_bytes);
    CHECK(bytes_in(rig.root()) <= 1 << 20);
    finish_write(*engine.meta, write);
    paths[key] = path_of(uris_of(write.locations).at(0));
    REQUIRE(prefix_of(*engine.meta, {1}).size() == 1);
  }
  for (const auto& entry : paths) {
    CAPTURE(entry.first);
    CHECK(fs::exists(entry.second) == !prefix_of(*engine.meta, {entry.first}).empty());
  }
  CHECK(bytes_in(rig.root()) > 1 << 19);

  INFO("a write that could never fit fails as a whole");
  const Int64s many{31, 32, 33, 34, 35, 36, 37, 38, 39};
  CHECK(engine.meta->StartWrite("", many, {}, {}, ample_seconds).first ==
        ER_SERVICE_INTERNAL_ERROR);
  CHECK(start_write(*engine.meta, {31, 39}).locations.size() == 2);
}

TEST_CASE("the files of removed, failed and trimmed blocks are deleted") {
  const Rig rig(Way::files);
  const Setup setup = rig.setup();
  const Engine engine(rig, setup);
  MetaClient& meta = *engine.meta;
  for (const std::int64_t key : {1, 2, 3}) finish_write(meta, write_files(meta, key));
  const WriteLocation failed = write_files(meta, 4);
  write_files(meta, 5);
  const auto blocks = [&] { return bytes_in(rig.root()) / (2 * spec_bytes); };
  REQUIRE(blocks() == 5);
  REQUIRE(meta.RemoveCache("", {1}, {}, {}) == ER_OK);
  CHECK(blocks() == 4);
  REQUIRE(meta.FinishWrite("", failed.write_session_id, Offset{0}, {}) == ER_OK);
  CHECK(blocks() == 3);
  round_trip(rig.node().http(), post_text("/api/trimCache", setup.with("strategy", "1").json()));
  CHECK(bytes_in(rig.root()) == 0);
}

TEST_CASE("a start deletes the blocks of the last run, and no other files") {
  const Rig rig(Way::files);
  const fs::path block = path_of(Engine(rig).put({1}, {pattern(1)}).at(0));
  REQUIRE(rig.node().stop(SIGTERM).status == 0);
  const fs::path outside = rig.program.folder() / "outside";
  const std::vector<fs::path> foreign{rig.root() / "notes", rig.root() / "ab",
                                      rig.root() / "theirs" / "tp0" / "ab",
                                      block.parent_path() / "notes.txt", outside / "ab"};
  for (const fs::path& path : foreign) write_file(path, "kept");
  fs::create_directory_symlink(outside, block.parent_path().parent_path() / "tp1");
  rig.node().start();
  CHECK_FALSE(fs::exists(block));
  for (const fs::path& path : foreign) {
    CAPTURE(path);
    CHECK(contents_of(path) == "kept");
  }
}

TEST_CASE("a second server is refused the folder, and leaves it alone") {
  const Rig rig(Way::files);
  const Engine engine(rig);
  engine.put({1}, {pattern(1)});
  const Outcome second =
      rig.program.run({"serve", "--http", "127.0.0.1:0", "--file-storage", rig.root()});
  CHECK(second.status == 2);
  CHECK_THAT(second.err, says(rig.root()));
  CHECK(engine.get({1}) == Strings{pattern(1)});
}

TEST_CASE("the names of instances and specs stay data, in paths, URIs and JSON") {
  const Way way = GENERATE(as<Way>(), Way::embedded, Way::http, Way::files);
  INFO(name_of(way));
  const Rig rig(way);
  const Strings names{".",
                      "..",
                      "../up",
                      "a/b",
                      "a~2fb",
                      "a_b",
                      ".kvactor",
                      "a?size=1&blkid=7",
                      "user@other",
                      "a#b%2f",
                      R"(a"b\)",
                      "a\nb",
                      std::string("a\0b", 3),
                      "模型",
                      std::string(1000, 'n'),
                      std::string(999, 'n') + "m",
                      rig.program.folder() / "absolute"};
  std::set<std::string> all;
  for (const std::string& name : names) {
    INFO(json_string(name));
    const Setup setup = rig.setup()
                            .with("instance_id", json_string(name))
                            .with("location_spec_infos", "{" + json_string(name) + ":1024}");
    const auto meta = rig.scheduler(setup);
    REQUIRE(meta);
    const auto worker = new_worker(setup, meta->GetStorageConfig(), name);
    const WriteLocation write = start_write(*meta, {1});
    const std::string uri = uris_of(write.locations, name).at(0);
    CAPTURE(uri);
    CHECK(all.insert(uri).second);
    CHECK(uri.find_first_of(std::string("@#\"\\\n\0", 6)) == std::string::npos);
    CHECK(uri.find('?') == uri.rfind('?'));
    if (way == Way::files) {
      const fs::path path = path_of(uri);
      REQUIRE(path == path.lexically_normal());
      REQUIRE(path.parent_path().parent_path().parent_path() == rig.root());
    }
    CHECK(save(*worker, {uri}, {pattern(1)}) == ER_OK);
    finish_write(*meta, write);
    CHECK(prefix_of(*meta, {1}) == write.locations);
    CHECK(load(*worker, {uri}) == Strings{pattern(1)});
    CHECK(meta->RemoveCache("", {1}, {}, {}) == ER_OK);
  }
  if (way == Way::files) CHECK(bytes_in(rig.root()) == 0);
}

}  // namespace
}  // namespace kvactor::test
