#include <cerrno>
#include <filesystem>
#include <fstream>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "app/process/scratch_folder.hpp"
#include "backends/store/folder_bucket.hpp"
#include "tests/backends/store/contract.hpp"

namespace {

/// What NFS may do. Each is the `errno` of the next such call, or 0.
std::atomic<int> link_error_after_success = 0;
std::atomic<int> link_error = 0;
std::atomic<int> read_error = 0;
std::atomic<int> sync_error = 0;

bool strikes(std::atomic<int>& fault) {
  const int error = fault.exchange(0);
  if (error != 0) errno = error;
  return error != 0;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" int __real_linkat(int, const char*, int, const char*, int);
extern "C" ssize_t __real_preadv(int, const iovec*, int, off_t);
extern "C" int __real_fsync(int);

extern "C" int __wrap_linkat(int from, const char* old_name, int to, const char* name, int flags) {
  if (strikes(link_error) || __real_linkat(from, old_name, to, name, flags) != 0) return -1;
  return strikes(link_error_after_success) ? -1 : 0;
}

extern "C" ssize_t __wrap_preadv(int file, const iovec* memory, int count, off_t offset) {
  return strikes(read_error) ? -1 : __real_preadv(file, memory, count, offset);
}

extern "C" int __wrap_fsync(int file) {
  return strikes(sync_error) ? -1 : __real_fsync(file);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace kvactor::test {
namespace {

namespace fs = std::filesystem;

struct SharedFolder {
  app::ScratchFolder scratch{fs::temp_directory_path()};
  fs::path root = scratch.path() / "mount" / "store";
  fs::path objects = root / some_folder;
  fs::path uploads = root / ".kvactor-uploads";

  [[nodiscard]] std::shared_ptr<core::store::Bucket> open() const {
    auto bucket = backends::store::open_folder_bucket(root);
    REQUIRE(bucket->list(some_folder, ample).message().empty());
    return bucket;
  }
};

unsigned mode_of(const fs::path& path) {
  return static_cast<unsigned>(fs::status(path).permissions());
}

}  // namespace

TEST_CASE_METHOD(SharedFolder, "a folder keeps the contract, and leaves no upload behind") {
  check_contract(*open());
  CHECK(fs::is_empty(uploads));
}

TEST_CASE_METHOD(SharedFolder, "a folder that is unmounted fails until it is back") {
  const auto bucket = open();
  REQUIRE(put(*bucket, "a", "x").ok());
  fs::rename(root, scratch.path() / "away");
  const bool has_mount_point = GENERATE(false, true);
  if (has_mount_point) fs::create_directory(root);

  CHECK_THAT(bucket->list(some_folder, ample).message(), says("not mounted"));
  CHECK(get(*bucket, "a", 0, 1).code() == Code::file_io_error);
  CHECK(put(*bucket, "b", "x").code() == Code::file_io_error);
  CHECK(bucket->erase(some_folder, "a", ample).code() == Code::file_io_error);
  CHECK((has_mount_point ? fs::is_empty(root) : !fs::exists(root)));

  fs::rename(scratch.path() / "away", root);
  CHECK(*get(*bucket, "a", 0, 1) == "x");
}

TEST_CASE_METHOD(SharedFolder, "only regular files are objects, and no link is followed") {
  const auto bucket = open();
  REQUIRE(put(*bucket, "a", "x").ok());
  std::ofstream(scratch.path() / "outside") << "private";
  std::ofstream(objects / "README") << "foreign";
  fs::create_symlink(scratch.path() / "outside", objects / "link");
  fs::create_directory(objects / "folder");
  REQUIRE(mkfifo((objects / "pipe").c_str(), 0600) == 0);

  CHECK(listing(*bucket) == SizesByName{{"a", 1}});
  for (const char* name : {"link", "folder", "pipe"}) {
    CAPTURE(name);
    CHECK(get(*bucket, name, 0, 1).code() == Code::miss);
    CHECK(put(*bucket, name, "x").code() == Code::file_io_error);
    CHECK(bucket->erase(some_folder, name, ample).ok());
    CHECK(fs::exists(fs::symlink_status(objects / name)));
  }

  fs::create_directory_symlink(scratch.path(), root / "kvactor-2" / "removals");
  CHECK(bucket->list("kvactor-2/removals", ample).code() == Code::file_io_error);
  CHECK(bucket->erase("kvactor-2/removals", "outside", ample).code() == Code::file_io_error);
  CHECK(fs::file_size(scratch.path() / "outside") == 7);
}

TEST_CASE_METHOD(SharedFolder,
                 "uploads that have lost their writer are deleted, and nothing else") {
  const auto bucket = open();
  for (const char* name : {"upload-old", "upload-new", "foreign"})
    std::ofstream(uploads / name) << 1;
  for (const char* name : {"upload-old", "foreign"}) {
    fs::last_write_time(uploads / name, fs::file_time_type::clock::now() - std::chrono::hours(2));
  }
  REQUIRE(put(*bucket, "a", "x").ok());
  CHECK_FALSE(fs::exists(uploads / "upload-old"));
  CHECK(fs::exists(uploads / "upload-new"));
  CHECK(fs::exists(uploads / "foreign"));
}

TEST_CASE_METHOD(SharedFolder, "files are private, unless the folder is set up for a group") {
  const auto [root_mode, folder_mode, file_mode] = GENERATE(table<unsigned, unsigned, unsigned>(
      {{0755, 0700, 0600}, {0777, 0700, 0600}, {02770, 02770, 0640}}));
  fs::create_directories(root);
  fs::permissions(root, static_cast<fs::perms>(root_mode));
  const mode_t before = umask(077);
  const Status status = put(*open(), "a", "x");
  umask(before);
  REQUIRE(status.ok());
  CHECK(mode_of(uploads) == folder_mode);
  CHECK(mode_of(objects) == folder_mode);
  CHECK(mode_of(objects / "a") == file_mode);
}

TEST_CASE_METHOD(SharedFolder,
                 "folders that a killed process left without the group's rights get them") {
  fs::create_directories(root);
  fs::permissions(root, static_cast<fs::perms>(02770));
  // A folder without the set-group-ID bit is from before the sharing, and may be another group's.
  const auto [left, mended] = GENERATE(table<unsigned, unsigned>({{02750, 02770}, {0700, 0700}}));
  for (const fs::path& folder : {uploads, objects}) {
    fs::create_directories(folder);
    fs::permissions(folder, static_cast<fs::perms>(left));
  }
  REQUIRE(put(*open(), "a", "x").ok());
  CHECK(mode_of(uploads) == mended);
  CHECK(mode_of(objects) == mended);
}

TEST_CASE_METHOD(SharedFolder, "what NFS reports wrongly or late is handled") {
  const auto bucket = open();
  link_error_after_success = EEXIST;
  CHECK(put(*bucket, "sent-twice", "x").ok());
  link_error = ESTALE;
  CHECK(put(*bucket, "stale", "y").ok());
  read_error = ESTALE;
  CHECK(*get(*bucket, "stale", 0, 1) == "y");

  sync_error = EDQUOT;
  CHECK(put(*bucket, "over-quota", "x").code() == Code::no_space);
  link_error = EPERM;
  CHECK_THAT(put(*bucket, "no-links", "x").message(), says("no hard links"));
  CHECK(listing(*bucket) == SizesByName{{"sent-twice", 1}, {"stale", 1}});
  CHECK(fs::is_empty(uploads));
}

TEST_CASE_METHOD(SharedFolder, "a file in the folder's place is a mistake, until it is gone") {
  std::ofstream(scratch.path() / "mount") << "x";
  const auto bucket = backends::store::open_folder_bucket(root);
  CHECK(bucket->list(some_folder, ample).code() == Code::invalid_config);

  // The folder is made by the first call that can.
  fs::remove(scratch.path() / "mount");
  CHECK_FALSE(fs::exists(root));
  CHECK(bucket->list(some_folder, ample).ok());
}

}  // namespace kvactor::test
