#include "backends/store/folder_bucket.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <filesystem>
#include <mutex>
#include <random>
#include <set>
#include <utility>

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "backends/process/standard_streams.hpp"
#include "backends/store/call_limit.hpp"
#include "backends/store/names.hpp"
#include "core/devices/system_error.hpp"

// Each call opens its folders anew. On NFS that makes the client check them with the server, and
// drop what it has cached of their names, also of those that were missing. It also finds a file
// system that was mounted again.

namespace kvactor::backends::store {
namespace {

using core::store::Limit;
using core::store::Listed;

constexpr const char* uploads_folder = ".kvactor-uploads";
constexpr std::string_view upload_prefix = "upload-";
/// An upload that has not grown for this long has lost its writer.
constexpr std::time_t stale_upload_seconds = 3600;
constexpr std::uint64_t creates_between_sweeps = 1000;
/// A call checks its limit after each piece.
constexpr std::size_t piece_bytes = 4_MiB;

/// A file that is open during one call. `Descriptor` would hold `fork` off while it opens or closes
/// one, and with it every other thread that does, for as long as a file server hangs.
class CallFile {
 public:
  CallFile() = default;
  /// Leaves the cause of a failure in `errno`.
  CallFile(int folder, const char* name, int flags) {
    occupy_closed_streams();
    do {
      number_ = openat(folder, name, flags | O_CLOEXEC | O_NOCTTY, 0600);
    } while (number_ < 0 && errno == EINTR);
  }
  CallFile(CallFile&& other) noexcept : number_(other.release()) {}
  CallFile& operator=(CallFile&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~CallFile() {
    const int error = errno;
    if (number_ >= 0) close(number_);
    errno = error;
  }

  [[nodiscard]] int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

CallFile open_subfolder(int parent, const char* name) {
  return {parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW};
}

/// Some file systems cannot sync a folder, and need not.
bool sync_folder(int folder) {
  return fsync(folder) == 0 || errno == EINVAL;
}

bool is_for_group(const struct stat& root) {
  return (root.st_mode & S_ISGID) != 0 && (root.st_mode & S_IWGRP) != 0;
}

/// The umask may have taken the group's rights from a folder that this user has made for the group.
/// Every use looks, since the process that made it may have been killed before it gave them.
bool give_group_rights(int folder, bool is_new) {
  if (is_new) return fchmod(folder, S_ISGID | 0770) == 0;
  struct stat facts {};
  if (fstat(folder, &facts) != 0) return false;
  const bool lacks_them = (facts.st_mode & S_ISGID) != 0 && (facts.st_mode & S_IRWXG) != S_IRWXG;
  return !lacks_them || facts.st_uid != geteuid() || fchmod(folder, S_ISGID | 0770) == 0;
}

/// Opens a folder, and first makes it if it is missing. With `syncs`, it is made durable even if
/// another writer has made it, which may not have come that far.
CallFile make_subfolder(int parent, const char* name, bool for_group, bool syncs = true) {
  const auto finish = [&](CallFile folder, bool is_new, bool must_sync) {
    const bool is_ready = folder && (!for_group || give_group_rights(folder.get(), is_new)) &&
                          (!must_sync || sync_folder(parent));
    return is_ready ? std::move(folder) : CallFile();
  };
  if (CallFile there = open_subfolder(parent, name); there || errno != ENOENT) {
    return finish(std::move(there), false, syncs);
  }
  const bool is_made = mkdirat(parent, name, for_group ? 0770 : 0700) == 0;
  if (!is_made && errno != EEXIST) return {};
  return finish(open_subfolder(parent, name), is_made, true);
}

/// Calls `visit` with each regular file of the folder that has an object's name, until it returns
/// false. Returns 0 or an `errno`.
template <class Visit>
int for_each_file(CallFile folder, Visit visit) {
  const auto close_folder = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close_folder)> entries(fdopendir(folder.get()));
  if (!entries) return errno;
  const int number = folder.release();
  for (;;) {
    errno = 0;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
    const dirent* const entry = readdir(entries.get());
    if (entry == nullptr) return errno;
    if (!is_object_name(entry->d_name)) continue;
    struct stat facts {};
    const auto look = [&] { return fstatat(number, entry->d_name, &facts, AT_SYMLINK_NOFOLLOW); };
    // A stale handle may be the file's, which is then gone, or the whole folder's.
    if (look() != 0 && (errno != ESTALE || look() != 0)) {
      // Another host has deleted the file meanwhile.
      if (errno == ENOENT) continue;
      return errno;
    }
    if (S_ISREG(facts.st_mode) && !visit(entry->d_name, facts)) return 0;
  }
}

/// One try of one call.
class FolderCall {
 public:
  FolderCall(const std::string& root_path, const std::string& folder, const CallLimit& limit)
      : root_path_(root_path), folder_name_(folder), limit_(limit) {}

  /// Whether it failed because NFS had a handle of something that is gone, so that a new try sees
  /// what is there now.
  [[nodiscard]] bool met_stale_handle() const { return error_ == ESTALE; }

  Status list(std::vector<Listed>& found) {
    found.clear();
    if (Status opened = open(false); !opened || !folder_) return opened;
    Status in_time;
    const int error = for_each_file(std::move(folder_), [&](const char* name, const auto& facts) {
      found.push_back({name, static_cast<std::uint64_t>(facts.st_size)});
      in_time = limit_.check();
      return in_time.ok();
    });
    return error != 0 ? failure(error, "list", "") : in_time;
  }

  Status read(const std::string& name, std::uint64_t offset,
              std::span<const std::span<std::byte>> memory) {
    if (Status opened = open(false); !opened) return opened;
    if (!folder_) return missing(name);
    // Opening a named pipe would otherwise wait for a writer.
    const CallFile file(folder_.get(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (!file && (errno == ENOENT || errno == ELOOP || errno == ENXIO)) return missing(name);
    struct stat facts {};
    if (!file || fstat(file.get(), &facts) != 0) return failure(errno, "open", name);
    if (!S_ISREG(facts.st_mode)) return missing(name);
    // A file system may honour the flag for a regular file too.
    fcntl(file.get(), F_SETFL, 0);
    return move_bytes(preadv, "read", name, file, offset, memory);
  }

  Status create(const std::string& name, std::span<const std::span<const std::byte>> bytes,
                bool sweeps, bool syncs_parents) {
    if (Status opened = open(true, syncs_parents); !opened) return opened;
    std::random_device random;
    const std::string upload = fmt::format("{}{:08x}{:08x}{:08x}{:08x}", upload_prefix, random(),
                                           random(), random(), random());
    CallFile file(uploads_.get(), upload.c_str(), O_WRONLY | O_CREAT | O_EXCL);
    if (!file) return failure(errno, "write", name);
    struct stat written {};
    Status status = fstat(file.get(), &written) == 0 ? Status() : failure(errno, "write", name);
    // The new file has the server's time, which this host's clock may be far from.
    if (status && sweeps) sweep_uploads(written.st_mtime - stale_upload_seconds);
    if (status) status = write(std::move(file), name, bytes);
    if (status) status = give_name(upload, written, name);
    file = {};
    unlinkat(uploads_.get(), upload.c_str(), 0);
    return status;
  }

  Status erase(const std::string& name) {
    if (Status opened = open(false); !opened || !folder_) return opened;
    struct stat facts {};
    if (fstatat(folder_.get(), name.c_str(), &facts, AT_SYMLINK_NOFOLLOW) == 0 &&
        (!S_ISREG(facts.st_mode) || unlinkat(folder_.get(), name.c_str(), 0) == 0)) {
      return {};
    }
    return errno == ENOENT ? Status() : failure(errno, "delete", name);
  }

 private:
  /// Opens the folders. Unless `makes` is set, a missing folder of objects leaves `folder_` closed.
  Status open(bool makes, bool syncs_parents = false) {
    CallFile folder(AT_FDCWD, root_path_.c_str(), O_RDONLY | O_DIRECTORY);
    if (folder) uploads_ = open_subfolder(folder.get(), uploads_folder);
    if (!uploads_ && (errno == ENOENT || errno == ENOTDIR)) {
      return core::refuse(Code::file_io_error,
                          "the store's folder {} has lost its {}: it has been deleted, or its file "
                          "system is not mounted",
                          root_path_, uploads_folder);
    }
    struct stat root {};
    if (!uploads_ || fstat(folder.get(), &root) != 0) return failure(errno, "open", "");
    for_group_ = is_for_group(root);
    for (const std::filesystem::path& step : std::filesystem::path(folder_name_)) {
      folder = makes ? make_subfolder(folder.get(), step.c_str(), for_group_, syncs_parents)
                     : open_subfolder(folder.get(), step.c_str());
      if (!folder) return !makes && errno == ENOENT ? Status() : failure(errno, "open", "");
    }
    folder_ = std::move(folder);
    return {};
  }

  template <class Byte>
  Status move_bytes(ssize_t (*move)(int, const iovec*, int, off_t), const char* verb,
                    const std::string& name, const CallFile& file, std::uint64_t offset,
                    std::span<const std::span<Byte>> spans) {
    // `done` counts from the start of the first span that is left.
    for (std::size_t done = 0;;) {
      for (; !spans.empty() && done >= spans.front().size(); spans = spans.subspan(1)) {
        done -= spans.front().size();
      }
      if (spans.empty()) return {};
      if (Status in_time = limit_.check(); !in_time) return in_time;
      std::vector<iovec> piece;
      for (std::size_t room = piece_bytes;
           room > 0 && piece.size() < std::min<std::size_t>(spans.size(), IOV_MAX);) {
        const auto rest = spans[piece.size()].subspan(piece.empty() ? done : 0);
        piece.push_back({const_cast<std::byte*>(rest.data()), std::min(rest.size(), room)});
        room -= piece.back().iov_len;
      }
      const ssize_t moved = move(file.get(), piece.data(), static_cast<int>(piece.size()),
                                 static_cast<off_t>(offset));
      if (moved < 0 && errno == EINTR) continue;
      if (moved < 0) return failure(errno, verb, name);
      if (moved == 0 && std::is_const_v<Byte>) return failure(ENOSPC, verb, name);
      if (moved == 0) {
        return core::refuse(Code::checksum_mismatch, "{} ends too early", path_of(name));
      }
      done += static_cast<std::size_t>(moved);
      offset += static_cast<std::uint64_t>(moved);
    }
  }

  Status write(CallFile file, const std::string& name,
               std::span<const std::span<const std::byte>> bytes) {
    if (for_group_ && fchmod(file.get(), 0640) != 0) return failure(errno, "share", name);
    if (Status status = move_bytes(pwritev, "write", name, file, 0, bytes); !status) return status;
    // NFS reports a failed write only in one of these two.
    if (fsync(file.get()) == 0 && close(file.release()) == 0) return {};
    return failure(errno, "write", name);
  }

  /// Unlike `rename`, `link` never replaces a file, on any file system.
  Status give_name(const std::string& upload, const struct stat& written, const std::string& name) {
    Status status;
    if (linkat(uploads_.get(), upload.c_str(), folder_.get(), name.c_str(), 0) != 0) {
      const int error = errno;
      struct stat there {};
      if (fstatat(folder_.get(), name.c_str(), &there, AT_SYMLINK_NOFOLLOW) != 0) {
        if (error == EPERM || error == EOPNOTSUPP || error == ENOSYS) {
          return core::refuse(Code::invalid_config, "the file system of {} has no hard links",
                              root_path_);
        }
        // After EEXIST, the file has been deleted since, or this host has cached its absence.
        return failure(error == EEXIST ? ESTALE : error, "name", name);
      }
      if (!S_ISREG(there.st_mode)) return failure(EEXIST, "name", name);
      // NFS sends a link again when its answer is lost, and then reports that the name is taken.
      if (there.st_ino != written.st_ino) {
        status = core::refuse(Code::already_stored, "{} exists", path_of(name));
      }
    }
    return sync_folder(folder_.get()) ? status : failure(errno, "sync", name);
  }

  void sweep_uploads(std::time_t older_than) const {
    CallFile folder = open_subfolder(uploads_.get(), ".");
    if (!folder) return;
    (void)for_each_file(std::move(folder), [&](const char* name, const auto& facts) {
      if (std::string_view(name).starts_with(upload_prefix) && facts.st_mtime < older_than) {
        unlinkat(uploads_.get(), name, 0);
      }
      return limit_.check().ok();
    });
  }

  [[nodiscard]] std::string path_of(const std::string& name) const {
    return fmt::format("{}/{}/{}", root_path_, folder_name_, name);
  }

  [[nodiscard]] Status missing(const std::string& name) const {
    return core::refuse(Code::miss, "there is no file {}", path_of(name));
  }

  Status failure(int error, const char* verb, const std::string& name) {
    error_ = error;
    Code code = Code::file_io_error;
    if (error == EACCES || error == EPERM) code = Code::bad_credential;
    if (error == ENOSPC || error == EDQUOT) code = Code::no_space;
    return core::refuse(code, "cannot {} {}: {}", verb, path_of(name),
                        std::generic_category().message(error));
  }

  const std::string& root_path_;
  const std::string& folder_name_;
  const CallLimit& limit_;
  CallFile uploads_;
  CallFile folder_;
  bool for_group_ = false;
  int error_ = 0;
};

/// Makes the store's folder, and the one for uploads in it.
Status make_root(const std::string& path) {
  const auto refused = [&] {
    const bool is_mistake = errno == EACCES || errno == EPERM || errno == ENOTDIR ||
                            errno == ELOOP || errno == ENAMETOOLONG || errno == ENOENT;
    return core::refuse_errno(errno, is_mistake ? Code::invalid_config : Code::file_io_error,
                              "cannot open the folder {}", path);
  };
  // The user's own path may lead through symbolic links.
  std::filesystem::path so_far;
  for (const std::filesystem::path& step : std::filesystem::path(path)) {
    const CallFile parent(AT_FDCWD, so_far.c_str(), O_RDONLY | O_DIRECTORY);
    so_far /= step;
    if (access(so_far.c_str(), F_OK) == 0) continue;
    if (mkdir(so_far.c_str(), 0700) != 0 && errno != EEXIST) return refused();
    if (parent && !sync_folder(parent.get())) return refused();
  }
  const CallFile root(AT_FDCWD, path.c_str(), O_RDONLY | O_DIRECTORY);
  struct stat facts {};
  if (!root || fstat(root.get(), &facts) != 0 ||
      !make_subfolder(root.get(), uploads_folder, is_for_group(facts))) {
    return refused();
  }
  return {};
}

class FolderBucket final : public core::store::Bucket {
 public:
  explicit FolderBucket(std::string path) : path_(std::move(path)) {}

  Result<std::vector<Listed>> list(const std::string& folder, const Limit& limit) override {
    std::vector<Listed> found;
    Status status = with_retries(folder, limit, [&](FolderCall& call) { return call.list(found); });
    if (!status) return status;
    return found;
  }

  Status read(const std::string& folder, const std::string& name, std::uint64_t offset,
              std::span<const std::span<std::byte>> memory, const Limit& limit) override {
    return with_retries(folder, limit,
                        [&](FolderCall& call) { return call.read(name, offset, memory); });
  }

  Status create(const std::string& folder, const std::string& name,
                std::span<const std::span<const std::byte>> bytes, const Limit& limit) override {
    const bool sweeps = creates_++ % creates_between_sweeps == 0;
    std::unique_lock lock(mutex_);
    const bool is_first = !durable_folders_.contains(folder);
    lock.unlock();
    Status status = with_retries(folder, limit, [&](FolderCall& call) {
      return call.create(name, bytes, sweeps, is_first);
    });
    lock.lock();
    if (status) durable_folders_.insert(folder);
    return status;
  }

  Status erase(const std::string& folder, const std::string& name, const Limit& limit) override {
    return with_retries(folder, limit, [&](FolderCall& call) { return call.erase(name); });
  }

 private:
  template <class Try>
  Status with_retries(const std::string& folder, const Limit& given, Try once) {
    constexpr int most_tries = 4;
    const CallLimit limit(given);
    if (!has_root_) {
      if (Status made = make_root(path_); !made) return made;
      has_root_ = true;
    }
    for (int tries = 1;; ++tries) {
      if (Status in_time = limit.check(); !in_time) return in_time;
      FolderCall call(path_, folder, limit);
      Status status = once(call);
      if (!call.met_stale_handle() || tries == most_tries) return status;
    }
  }

  std::string path_;
  std::atomic<bool> has_root_ = false;
  std::atomic<std::uint64_t> creates_ = 0;
  std::mutex mutex_;
  std::set<std::string> durable_folders_;
};

}  // namespace

std::shared_ptr<core::store::Bucket> open_folder_bucket(const std::string& path) {
  return std::make_shared<FolderBucket>(path);
}

}  // namespace kvactor::backends::store
