// Several real folders.

#include "runtime/wiring/disk_setup.hpp"
#include "tests/core/disk/real.hpp"
#include "tests/support/eventually.hpp"

namespace kvactor::test {
namespace {

const CacheSpec folders_spec = spec_of(512_KiB);
const auto spread_keys = chain(1, 24);

struct Folders {
  [[nodiscard]] fs::path path(const std::string& name) const { return disk.scratch.path() / name; }

  [[nodiscard]] Config config(const std::vector<std::string>& names) const {
    Config config = disk.config();
    config.disk.path.reset();
    for (const std::string& name : names) config.disk.paths.push_back(path(name));
    return config;
  }

  [[nodiscard]] Runtime start(const std::vector<std::string>& names = {"a", "b"}) const {
    Result<Runtime> runtime = Runtime::start(config(names));
    INFO(runtime.message());
    REQUIRE(runtime.ok());
    return *std::move(runtime);
  }

  void fill() const {
    const Runtime runtime = start();
    const Cache cache = *runtime.open(folders_spec);
    REQUIRE(put(cache, spread_keys).ok());
    REQUIRE(cache.flush().wait().ok());
  }

  RealDisk disk;
};

std::size_t hits_in(const Runtime& runtime) {
  return runtime.open(folders_spec)->match(spread_keys, Query::batch()).wait()->count(Code::ok);
}

TEST_CASE_METHOD(Folders, "new folders are made, and share a prefix between them") {
  fill();
  const std::size_t in_first = hits_in(start({"a"}));
  CHECK((in_first > 0 && in_first < spread_keys.size()));
  const Runtime runtime = start({"b", "new/c", "a"});
  CHECK(runtime.statistics().disk.disks_in_use == 3);
  CHECK(runtime.statistics().disk.parts_found == spread_keys.size());
  CHECK(serves(*runtime.open(folders_spec), spread_keys));
}

TEST_CASE_METHOD(Folders,
                 "a known folder that is missing is not made, and is used when it returns") {
  fill();
  fs::rename(path("b"), path("unmounted"));
  const Runtime runtime = start();
  CHECK(runtime.statistics().disk.disks_in_use == 1);
  CHECK(hits_in(runtime) < spread_keys.size());
  CHECK_FALSE(fs::exists(path("b")));
  fs::rename(path("unmounted"), path("b"));
  CHECK(eventually([&] { return hits_in(runtime) == spread_keys.size(); }));
  CHECK(serves(*runtime.open(folders_spec), spread_keys));
}

TEST_CASE_METHOD(Folders,
                 "a folder that is deleted in use is not made again, but an empty one is used") {
  fill();
  const Runtime runtime = start();
  const Cache cache = *runtime.open(folders_spec);
  fs::remove_all(path("b"));
  std::uint64_t number = 1;
  const auto next_chain = [&] { return chain(++number, 4); };
  CHECK(eventually([&] {
    REQUIRE(put(cache, next_chain()).ok());
    REQUIRE(cache.flush().wait().ok());
    return runtime.statistics().disk.disks_in_use == 1;
  }));
  CHECK_FALSE(fs::exists(path("b")));
  CHECK(cache.reset().wait().code() == Code::incomplete);
  fs::create_directory(path("b"));
  CHECK(eventually([&] { return runtime.statistics().disk.disks_in_use == 2; }));
  CHECK(cache.reset().wait().ok());
}

TEST_CASE_METHOD(Folders, "a folder that is listed twice through a link is refused") {
  if (GENERATE(false, true)) fs::create_directory(path("a"));
  fs::create_directory_symlink("a", path("link"));
  const Result<Runtime> runtime = Runtime::start(config({"a", "link"}));
  CHECK(runtime.code() == Code::invalid_config);
  CHECK_THAT(runtime.message(), Catch::Contains("the same folder as"));
}

TEST_CASE_METHOD(Folders, "a path that is no folder is left out, unless all are") {
  std::ofstream(path("file")) << "text";
  std::ofstream(path("other")) << "text";
  CHECK(start({"file", "a"}).statistics().disk.disks_in_use == 1);
  const Result<Runtime> runtime = Runtime::start(config({"file", "other"}));
  CHECK(runtime.code() == Code::file_io_error);
  CHECK_THAT(runtime.message(), Catch::Contains(path("file")));
}

TEST_CASE_METHOD(Folders, "a folder of another runtime fails the start") {
  const Runtime first = start({"b"});
  const Result<Runtime> second = Runtime::start(config({"a", "b"}));
  CHECK(second.code() == Code::invalid_config);
  CHECK_THAT(second.message(), Catch::Contains("another kvactor runtime"));
}

TEST_CASE_METHOD(Folders, "a copy of a folder counts as another disk") {
  fill();
  fs::copy(path("a"), path("copy"));
  const Runtime runtime = start({"a", "b", "copy"});
  CHECK(runtime.statistics().disk.disks_in_use == 3);
  CHECK(serves(*runtime.open(folders_spec), spread_keys));
  CHECK(runtime.open(folders_spec)->remove(spread_keys).wait().ok());
}

TEST_CASE_METHOD(Folders,
                 "removals are ok again once a disk is forgotten, and hold if it returns") {
  fill();
  const auto remove = [&] {
    return start({"a"}).open(folders_spec)->remove(spread_keys).wait().code();
  };
  const auto forget = [&](const std::string& name) {
    return detail::forget_disk(*config::resolve(config({"a"})), path(name));
  };
  CHECK(remove() == Code::incomplete);
  CHECK_THAT(forget("c").message(), Catch::Contains(path("b")));
  REQUIRE(forget("b").ok());
  CHECK(remove() == Code::ok);
  CHECK(hits_in(start()) == 0);
}

}  // namespace
}  // namespace kvactor::test
