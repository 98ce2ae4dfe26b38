// LoadKvCaches and SaveKvCaches, on both kinds of URI.

#include <sys/stat.h>

#include "tests/cli/program.hpp"
#include "tests/support/catch.hpp"
#include "tests/tair/http_client.hpp"
#include "tests/tair/rig.hpp"

namespace kvactor::test {
namespace {

namespace fs = std::filesystem;

/// A pure worker with a file storage, and no manager.
struct Files : Host {
  [[nodiscard]] fs::path path(const std::string& name) const { return program.folder() / name; }
  [[nodiscard]] std::string uri(const std::string& name, const std::string& before = "") const {
    return "file://disk0" + path(name).string() + "?" + before + "size=1024";
  }
  [[nodiscard]] std::string bytes(const std::string& name) const { return contents_of(path(name)); }

  std::unique_ptr<TransferClient> worker = new_worker(new_setup(), file_storage_at(path("")));
};

/// Bytes 100 to 299 are skipped, in both ways, and those from 400 on are left out.
BlockBuffer with_holes(std::string& bytes) {
  return {{iov_of(bytes, 0, 100),
           {MemoryType::CPU, bytes.data() + 100, 100, true},
           {MemoryType::CPU, nullptr, 100, false},
           iov_of(bytes, 300, 100)}};
}

/// `under`, after a copy of `bytes` through `with_holes`.
std::string through_holes(const std::string& bytes, std::string under) {
  return under.replace(0, 100, bytes, 0, 100).replace(300, 100, bytes, 300, 100);
}

TEST_CASE("each worker loads its own spec of each block, in the caller's order and layout") {
  const Way way = GENERATE(as<Way>(), Way::embedded, Way::node, Way::http, Way::files);
  INFO(name_of(way));
  const Rig rig(way);
  const Setup setup = rig.setup().with("location_spec_infos", R"({"tp0":1024,"tp1":333})");
  const Engine engine(rig, setup);
  const auto second = new_worker(setup, engine.meta->GetStorageConfig(), "tp1");
  const WriteLocation write = start_write(*engine.meta, {1, 2, 3});
  const UriStrVec uris = uris_of(write.locations);
  const UriStrVec others = uris_of(write.locations, "tp1");
  const Strings small{pattern(4, 333), pattern(5, 333), pattern(6, 333)};
  REQUIRE(save(*engine.worker, {uris[2], uris[0], uris[1]}, {pattern(3), pattern(1), pattern(2)}) ==
          ER_OK);
  REQUIRE(save(*second, others, small) == ER_OK);
  finish_write(*engine.meta, write);
  CHECK(engine.get({1, 2, 3}) == Strings{pattern(1), pattern(2), pattern(3)});
  CHECK(load(*engine.worker, {uris[1], uris[0], uris[1]}) ==
        Strings{pattern(2), pattern(1), pattern(2)});
  CHECK(load(*second, others, 333) == small);

  std::string bytes(spec_bytes, '.');
  CHECK(engine.worker->LoadKvCaches({uris[0]}, {BlockBuffer()}) == ER_OK);
  CHECK(engine.worker->LoadKvCaches({uris[0]}, {with_holes(bytes)}) == ER_OK);
  CHECK(bytes == through_holes(pattern(1), std::string(spec_bytes, '.')));
  CHECK(engine.worker->LoadKvCaches(
            {uris[0]}, {{{iov_of(bytes, 1000, 24), iov_of(bytes, 0, 1000)}}}) == ER_OK);
  CHECK(bytes == pattern(1).substr(24) + pattern(1).substr(0, 24));

  INFO("a URI of another size is not this worker's");
  CHECK(engine.worker->LoadKvCaches({others[0]}, {{{iov_of(bytes, 0, 333)}}}) == ER_SDKREAD_ERROR);
  CHECK(save(*engine.worker, {others[0]}, {pattern(9, 333)}) == ER_SDKWRITE_ERROR);
}

TEST_CASE("a bad URI or buffer fails its whole batch, and nothing is touched") {
  const Way way = GENERATE(as<Way>(), Way::embedded, Way::node, Way::files);
  INFO(name_of(way));
  const Rig rig(way);
  const Engine engine(rig);
  TransferClient& worker = *engine.worker;
  const UriStrVec uris = uris_of(start_write(*engine.meta, {1, 2}).locations);
  const Strings stored{pattern(1), pattern(2)};
  REQUIRE(save(worker, uris, stored) == ER_OK);
  const std::string place = uris[1].substr(0, uris[1].find('?'));
  const std::size_t host = place.find("://") + 3;
  const std::size_t path = place.find('/', host);

  struct Row {
    std::string uri;
    /// OK stands for the read or the write error.
    ClientErrorCode code = ER_OK;
    std::vector<std::size_t> iov_bytes{spec_bytes};
  };
  for (const Row& row : std::vector<Row>{
           {"", ER_INVALID_PARAMS},
           {place.substr(path), ER_INVALID_PARAMS},
           {std::string(uris[1]).erase(host, path - host), ER_GETSDK_ERROR},
           {std::string(uris[1]).insert(host, "other"), ER_GETSDK_ERROR},
           {"://", ER_GETSDK_ERROR},
           {place.substr(0, path) + "?size=1024"},
           {place},
           {place + "?size=512"},
           {place + "?size=-1024"},
           {place + "?size=18446744073709552640"},
           {place + std::string(1, '\0') + "?size=1024"},
           {uris[1], ER_OK, {spec_bytes + 1}},
           {uris[1], ER_OK, {spec_bytes, 1}},
           {uris[1], ER_OK, {2, SIZE_MAX}},
       }) {
    CAPTURE(row.uri, row.iov_bytes);
    const Strings before{pattern(8), pattern(9, 2 * spec_bytes)};
    Strings memory = before;
    BlockBuffers buffers = buffers_of(memory);
    buffers[1].iovs.clear();
    for (const std::size_t size : row.iov_bytes)
      buffers[1].iovs.push_back(iov_of(memory[1], 0, size));
    CHECK(worker.LoadKvCaches({uris[0], row.uri}, buffers) ==
          (row.code == ER_OK ? ER_SDKREAD_ERROR : row.code));
    CHECK(memory == before);
    CHECK(worker.SaveKvCaches({uris[0], row.uri}, buffers) ==
          std::pair(row.code == ER_OK ? ER_SDKWRITE_ERROR : row.code, UriStrVec()));
    CHECK(load(worker, uris) == stored);
  }
  CHECK(worker.LoadKvCaches({}, {}) == ER_INVALID_PARAMS);
  CHECK(worker.LoadKvCaches(uris, BlockBuffers(1)) == ER_INVALID_PARAMS);
  CHECK(save(worker, {}, {}) == ER_INVALID_PARAMS);
  CHECK(save(worker, {uris[0]}, stored) == ER_INVALID_PARAMS);
}

TEST_CASE("a cached block holds the last save before its finish, with zeros where that skipped") {
  const Rig rig(GENERATE(as<Way>(), Way::embedded, Way::node));
  const Engine engine(rig);
  const WriteLocation write = start_write(*engine.meta, {1});
  const UriStrVec uris = uris_of(write.locations);
  std::string bytes = pattern(2);
  CHECK(save(*engine.worker, uris, {pattern(1)}) == ER_OK);
  CHECK(engine.worker->SaveKvCaches(uris, {with_holes(bytes)}).first == ER_OK);
  CHECK(engine.get({1}).empty());
  finish_write(*engine.meta, write);
  CHECK(save(*engine.worker, uris, {pattern(3)}) == ER_OK);
  CHECK(engine.get({1}) == Strings{through_holes(bytes, std::string(spec_bytes, '\0'))});
}

TEST_CASE("a key that is written again, after a removal or a failed write, has the new bytes") {
  const Rig rig(GENERATE(as<Way>(), Way::embedded, Way::node, Way::files));
  const Engine engine(rig);
  const UriStrVec removed = engine.put({1}, {pattern(1)});
  REQUIRE(engine.meta->RemoveCache("", {1}, {}, {}) == ER_OK);
  CHECK(load_code(*engine.worker, removed) == ER_SDKREAD_ERROR);
  const WriteLocation failed = start_write(*engine.meta, {2});
  REQUIRE(save(*engine.worker, uris_of(failed.locations), {pattern(2)}) == ER_OK);
  REQUIRE(engine.meta->FinishWrite("", failed.write_session_id, Offset{0}, {}) == ER_OK);
  CHECK(engine.get({2}).empty());
  engine.put({1, 2}, {pattern(3), pattern(4)});
  CHECK(engine.get({1, 2}) == Strings{pattern(3), pattern(4)});
}

TEST_CASE("a cached slot that was never written fails to load, and its block is dropped") {
  const Rig rig(GENERATE(as<Way>(), Way::embedded, Way::node));
  const Engine engine(rig);
  engine.put({1}, {pattern(1)});
  publish(*engine.meta, {2});
  const UriStrVec uris = uris_of(prefix_of(*engine.meta, {1, 2}));
  REQUIRE(uris.size() == 2);
  CHECK(load_code(*engine.worker, uris) == ER_SDKREAD_ERROR);
  CHECK(engine.get({1, 2}) == Strings{pattern(1)});
  engine.put({2}, {pattern(2)});
  CHECK(engine.get({1, 2}) == Strings{pattern(1), pattern(2)});
}

TEST_CASE("a full cache evicts, and what it still matches loads") {
  const Rig rig(GENERATE(as<Way>(), Way::embedded, Way::node));
  constexpr std::size_t block_bytes = 4 << 20;
  const Engine engine(rig, rig.setup().with("location_spec_infos", R"({"tp0":4194304})"));
  const Int64s keys = keys_up_to(24);
  for (const std::int64_t key : keys) engine.put({key}, {pattern(key, block_bytes)});
  Int64s evicted;
  for (const std::int64_t key : keys) {
    const Strings found = engine.get({key}, block_bytes);
    if (found.empty()) evicted.push_back(key);
    CHECK((found.empty() || found[0] == pattern(key, block_bytes)));
  }
  REQUIRE(evicted.size() >= 8);
  CHECK(evicted.size() < keys.size());
  CHECK(start_write(*engine.meta, evicted).locations.size() == evicted.size());
}

TEST_CASE("a URI from before a trim can be neither saved nor loaded") {
  const Rig rig(Way::node);
  const Setup setup = rig.setup();
  const Engine engine(rig, setup);
  const Engine bystander(rig);
  bystander.put({1}, {pattern(7)});
  const UriStrVec finished = engine.put({1}, {pattern(1)});
  const UriStrVec open = uris_of(start_write(*engine.meta, {2}).locations);
  CHECK_THAT(
      round_trip(rig.node().http(), post_text("/api/trimCache", setup.with("strategy", "1").json()))
          .body,
      says(R"("OK")"));
  CHECK(engine.get({1}).empty());
  CHECK(save(*engine.worker, open, {pattern(2)}) == ER_SDKWRITE_ERROR);
  CHECK(load_code(*engine.worker, finished) == ER_SDKREAD_ERROR);
  engine.put({1, 2}, {pattern(3), pattern(4)});
  CHECK(load_code(*engine.worker, finished) == ER_SDKREAD_ERROR);
  CHECK(engine.get({1, 2}) == Strings{pattern(3), pattern(4)});
  CHECK(bystander.get({1}) == Strings{pattern(7)});
}

TEST_CASE("a file holds raw blocks, each at its blkid, and a save keeps the bytes that it skips") {
  const Files files;
  const std::string name = "new/folder/a_1f";
  const UriStrVec uris{files.uri(name, "blkid=2&"), files.uri("single"), files.uri(name)};
  REQUIRE(save(*files.worker, uris, {pattern(1), pattern(2), pattern(3)}) == ER_OK);
  const std::string zeros(spec_bytes, '\0');
  CHECK(files.bytes(name) == pattern(3) + zeros + pattern(1));
  CHECK(files.bytes("single") == pattern(2));
  CHECK(load(*files.worker, uris) == Strings{pattern(1), pattern(2), pattern(3)});
  CHECK(load_code(*files.worker, {files.uri(name, "blkid=3&")}) == ER_SDKREAD_ERROR);

  std::string bytes = pattern(4);
  CHECK(files.worker
            ->SaveKvCaches({files.uri(name, "blkid=0&"), files.uri("sparse")},
                           {with_holes(bytes), with_holes(bytes)})
            .first == ER_OK);
  CHECK(files.bytes(name) == through_holes(bytes, pattern(3)) + zeros + pattern(1));
  CHECK(files.bytes("sparse") == through_holes(bytes, zeros));

  INFO("only the host picks the storage");
  CHECK(load(*files.worker, {"other://user@disk0" + files.path("single").string() +
                             "?size=1024"}) == Strings{pattern(2)});
}

TEST_CASE("a short file loads as far as it goes") {
  const Files files;
  write_file(files.path("short"), "123456789");
  write_file(files.path("empty"), "");
  CHECK(load(*files.worker, {files.uri("short")}, 9) == Strings{"123456789"});
  std::string bytes(10, '.');
  const auto code = [&](const std::string& name, const std::vector<Iov>& iovs) {
    return files.worker->LoadKvCaches({files.uri(name)}, {{iovs}});
  };
  CHECK(code("short", {iov_of(bytes, 0, 10)}) == ER_SDKREAD_ERROR);
  CHECK(code("short", {iov_of(bytes, 0, 9), {MemoryType::CPU, nullptr, 1, true}}) ==
        ER_SDKREAD_ERROR);
  CHECK(code("empty", {}) == ER_SDKREAD_ERROR);
  CHECK(code("absent", {iov_of(bytes, 0, 1)}) == ER_SDKREAD_ERROR);
  CHECK_FALSE(fs::exists(files.path("absent")));
}

TEST_CASE("a URI that names no block of a plain file fails, without a hang") {
  const Files files;
  REQUIRE(mkfifo(files.path("fifo").c_str(), 0600) == 0);
  write_file(files.path("folder/plain"), pattern(1));
  const auto block = [&](const std::string& id) {
    return files.uri("folder/plain", "blkid=" + id + "&");
  };
  const std::pair<std::string, ClientErrorCode> rows[]{
      {files.uri("fifo"), ER_SDKWRITE_ERROR},
      {files.uri("folder"), ER_SDKWRITE_ERROR},
      {files.uri("folder/plain/below"), ER_SDKALLOC_ERROR},
      {files.uri(std::string(5000, 'n')), ER_SDKALLOC_ERROR},
      {block("-1"), ER_SDKWRITE_ERROR},
      {block("x"), ER_SDKWRITE_ERROR},
      // Times the size, it wraps to 0.
      {block("18014398509481984"), ER_SDKWRITE_ERROR},
  };
  for (const auto& row : rows) {
    INFO(row.first.substr(0, 200));
    CHECK(load_code(*files.worker, {row.first}) == ER_SDKREAD_ERROR);
    CHECK(save(*files.worker, {row.first}, {pattern(2)}) == row.second);
  }
  CHECK(files.bytes("folder/plain") == pattern(1));

  INFO("a batch has the code of its first failed block");
  CHECK(save(*files.worker, {rows[1].first, rows[2].first}, Strings(2, pattern(2))) ==
        ER_SDKWRITE_ERROR);
  CHECK(save(*files.worker, {rows[2].first, rows[1].first}, Strings(2, pattern(2))) ==
        ER_SDKALLOC_ERROR);
}

TEST_CASE("each URI of a batch goes to its own storage") {
  const Rig rig(GENERATE(as<Way>(), Way::embedded, Way::node));
  const Setup setup = rig.setup();
  const Engine engine(rig, setup);
  std::string both = engine.meta->GetStorageConfig();
  both.back() = ',';
  const auto worker = new_worker(setup, both + file_storage_at(rig.root()).substr(1));
  const WriteLocation write = start_write(*engine.meta, {1, 2});
  UriStrVec uris = uris_of(write.locations);
  uris.insert(uris.begin() + 1, "file://disk0" + (rig.root() / "f").string() + "?size=1024");
  const Strings blocks{pattern(1), pattern(7), pattern(2)};
  REQUIRE(save(*worker, uris, blocks) == ER_OK);
  finish_write(*engine.meta, write);
  CHECK(load(*worker, uris) == blocks);
  CHECK(engine.get({1, 2}) == Strings{pattern(1), pattern(2)});
  CHECK(contents_of(rig.root() / "f") == pattern(7));
}

}  // namespace
}  // namespace kvactor::test
