#include "backends/file/posix_folder.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <new>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "backends/file/posix_file.hpp"
#include "backends/process/standard_streams.hpp"
#include "core/devices/system_error.hpp"
#include "core/disk/format.hpp"

namespace kvactor::backends {
namespace {

using core::disk::Errno;

constexpr mode_t private_file = S_IRUSR | S_IWUSR;
constexpr int file_flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY;

Status failed(const std::string& action, Errno error) {
  if (error == EWOULDBLOCK) {
    return {Code::invalid_config, "another kvactor runtime is using it: give each its own folder"};
  }
  return core::refuse_errno(error, Code::file_io_error, "cannot {}", action);
}

Errno sync_folder(const Descriptor& folder) {
  // Some file systems have nothing to sync, and say so.
  return fsync(folder.get()) == 0 || errno == EINVAL ? 0 : errno;
}

Descriptor open_directory(const std::filesystem::path& path) {
  return Descriptor([&] { return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
}

class PosixFolder final : public core::disk::Folder {
 public:
  PosixFolder(std::filesystem::path path, std::function<void(bool)> on_change, bool remakes)
      : path_(std::move(path)),
        direct_(std::make_shared<DirectIo>(std::move(on_change))),
        remakes_(remakes) {}

  Status claim() {
    std::error_code ignored;
    std::filesystem::create_directories(path_.parent_path(), ignored);
    if (mkdir(path_.c_str(), S_IRWXU) == 0) {
      if (const Descriptor parent = open_directory(path_.parent_path())) sync_folder(parent);
    } else if (const Errno error = errno; !std::filesystem::exists(path_, ignored)) {
      return failed("make the folder", error);
    }
    return claim_existing();
  }

  Status claim_existing() {
    Descriptor folder = open_directory(path_);
    if (!folder) return failed("open it as a folder", errno);
    if (faccessat(folder.get(), ".", W_OK, AT_EACCESS) != 0) return failed("write to it", errno);
    if (const Errno error = lock(folder); error != 0) return failed("lock it", error);
    folder_ = std::move(folder);
    return {};
  }

  Result<std::vector<std::string>> list() override {
    Errno error = 0;
    std::vector<std::string> names = names_in(path_, &error);
    if (error != 0) return failed("list its files", error);
    return names;
  }

  /// Whoever can write a file decides what is loaded from it, so it has to be this user's.
  Result<Opened> open(const std::string& name) override {
    Descriptor file = open_file(name, O_NONBLOCK);
    const Errno error = errno;
    struct stat status {};
    const bool is_known =
        (file ? fstat(file.get(), &status)
              : fstatat(folder_.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW)) == 0;
    if (is_known &&
        (!S_ISREG(status.st_mode) || status.st_uid != geteuid() || status.st_nlink > 1)) {
      return core::refuse(Code::invalid_config,
                          "{} has a name that kvactor uses, but is a link, is not a plain file or "
                          "is another user's: move it away",
                          name);
    }
    if (!file || !is_known) return failed("open " + name, file ? errno : error);
    if (const Errno refusal = lock(file); refusal != 0) return failed("lock " + name, refusal);
    if ((status.st_mode & ALLPERMS) != private_file) fchmod(file.get(), private_file);
    fcntl(file.get(), F_SETFL, 0);
    const off_t size_bytes = lseek(file.get(), 0, SEEK_END);
    if (size_bytes < 0) return failed("measure " + name, errno);
    const core::WallTime modified_at(std::chrono::seconds(status.st_mtim.tv_sec) +
                                     std::chrono::nanoseconds(status.st_mtim.tv_nsec));
    return Opened{make_file(std::move(file), direct_), static_cast<std::uint64_t>(size_bytes),
                  modified_at};
  }

  Errno create(const std::string& name,
               std::shared_ptr<core::disk::File>& created) noexcept override try {
    Errno error = make(name);
    if (error == ENOENT && remakes_ && claim_again()) error = make(name);
    if (error != 0) return error;
    Descriptor file = open_file(name, 0);
    if (!file) {
      error = errno;
      erase(name);
      return error;
    }
    lock(file);
    created = make_file(std::move(file), direct_);
    return 0;
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  }

  Errno rename(const std::string& from, const std::string& to) noexcept override {
    const int folder = folder_.get();
    return renameat2(folder, from.c_str(), folder, to.c_str(), RENAME_NOREPLACE) == 0 ? 0 : errno;
  }

  Errno erase(const std::string& name) noexcept override {
    return unlinkat(folder_.get(), name.c_str(), 0) == 0 || errno == ENOENT ? 0 : errno;
  }

  Errno sync() noexcept override { return sync_folder(folder_); }

  std::uint64_t free_bytes() noexcept override {
    struct statvfs status {};
    if (fstatvfs(folder_.get(), &status) != 0 || status.f_blocks == 0) return UINT64_MAX;
    return std::uint64_t{status.f_bavail} * status.f_frsize;
  }

 private:
  /// Never opens a link. cuFile refuses a descriptor that has `O_NOFOLLOW`, and a descriptor cannot
  /// lose that flag, so the open file is opened again without it. Only GDS needs that to succeed.
  [[nodiscard]] Descriptor open_file(const std::string& name, int more_flags) const {
    const int flags = file_flags | more_flags;
    Descriptor first([&] { return openat(folder_.get(), name.c_str(), flags); });
    if (!first) return first;
    const std::string same_file = path_of(first.get());
    Descriptor second([&] { return ::open(same_file.c_str(), flags & ~O_NOFOLLOW); });
    return second ? std::move(second) : std::move(first);
  }

  /// Makes and locks the folder again after it was deleted. Fails if a folder that has taken its
  /// place has kvactor files, since those are not this tier's.
  bool claim_again() {
    Descriptor deleted = std::move(folder_);
    if (claim()) {
      const Result<std::vector<std::string>> names = list();
      const auto is_kvactors = [](const auto& name) {
        return core::disk::parse_name(name).has_value();
      };
      if (names && std::ranges::none_of(*names, is_kvactors)) return true;
    }
    folder_ = std::move(deleted);
    return false;
  }

  /// Creates an empty file. That may wait long for the disk, so it does not use a `Descriptor`,
  /// whose constructor holds off `fork`.
  [[nodiscard]] Errno make(const std::string& name) const {
    occupy_closed_streams();
    const int made =
        openat(folder_.get(), name.c_str(), file_flags | O_CREAT | O_EXCL, private_file);
    if (made < 0) return errno;
    close(made);
    return 0;
  }

  /// Absolute, since the host may change its working directory.
  std::filesystem::path path_;
  std::shared_ptr<DirectIo> direct_;
  /// Whether the folder is made again if it is deleted.
  const bool remakes_;
  Descriptor folder_;
};

/// Resolves the links in a path, also those that lead to a folder which is yet to be made.
std::string target_of(const std::filesystem::path& path) {
  constexpr int max_links = 40;
  std::filesystem::path target;
  std::error_code error;
  for (const std::filesystem::path& name : path) {
    target /= name;
    for (int links = 0; links < max_links && std::filesystem::is_symlink(target, error); ++links) {
      target = target.parent_path() / std::filesystem::read_symlink(target, error);
    }
  }
  const std::filesystem::path canonical = std::filesystem::weakly_canonical(target, error);
  return ((error ? target : canonical) / "").lexically_normal().string();
}

}  // namespace

Result<std::string> locate_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::path absolute = std::filesystem::absolute(path, error);
  if (error) return failed("find it", error.value());
  if (!absolute.has_filename()) absolute = absolute.parent_path();
  return absolute.string();
}

Result<std::shared_ptr<core::disk::Folder>> open_folder(const std::string& path,
                                                        std::function<void(bool)> on_change) {
  const Result<std::string> absolute = locate_folder(path);
  if (!absolute) return absolute.status();
  auto folder = std::make_shared<PosixFolder>(*absolute, std::move(on_change), true);
  if (Status status = folder->claim(); !status) return status;
  return std::shared_ptr<core::disk::Folder>(std::move(folder));
}

Result<std::shared_ptr<core::disk::Folder>> Siblings::open(const std::string& path, bool may_make,
                                                           std::function<void(bool)> on_change) {
  const Result<std::string> absolute = locate_folder(path);
  if (!absolute) return absolute.status();
  const std::string target = target_of(*absolute);
  {
    const std::lock_guard lock(mutex_);
    targets_.erase(path);
    for (const auto& [other, its_target] : targets_) {
      if (its_target != target) continue;
      return core::refuse(Code::invalid_config, "it is the same folder as \"{}\": list each once",
                          other);
    }
    targets_[path] = target;
  }
  if (!may_make && access(absolute->c_str(), F_OK) != 0 && errno == ENOENT) {
    return std::shared_ptr<core::disk::Folder>();
  }
  auto folder = std::make_shared<PosixFolder>(*absolute, std::move(on_change), false);
  if (Status status = may_make ? folder->claim() : folder->claim_existing(); !status) return status;
  return std::shared_ptr<core::disk::Folder>(std::move(folder));
}

}  // namespace kvactor::backends
