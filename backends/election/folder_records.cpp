#include "backends/election/folder_records.hpp"

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include "backends/file/small_files.hpp"
#include "core/cluster/record_format.hpp"
#include "core/devices/system_error.hpp"
#include "core/model/limits.hpp"

namespace kvactor::backends::net {
namespace {

constexpr std::size_t max_histories = 2 * core::max_caches;
constexpr std::size_t writes_between_prunings = 1024;

/// Whoever can write a record decides what a removal reaches, so the file has to belong to this
/// user.
std::optional<std::string> read_own_file(int folder, const std::string& path) {
  const Descriptor file = claim_own_file(folder, path);
  if (!file) return std::nullopt;
  return read_small_file(AT_FDCWD, path_of(file.get()));
}

class FolderRecords final : public core::cluster::Records {
 public:
  using Open = std::function<Result<HostFolder::Handle>()>;
  /// Gives the folder that the nodes used before, if any. A record that has not been written since
  /// they moved is still there.
  using FormerPath = std::function<std::optional<std::string>()>;

  /// `path` is for error messages, and ends with a slash. `writer` names the temporary file, so it
  /// must be unique among those who write to the folder. It is 0 if no other node does.
  FolderRecords(Open open, std::string path, std::string prefix, std::uint64_t writer,
                FormerPath former_path = nullptr)
      : open_(std::move(open)),
        former_path_(std::move(former_path)),
        path_(std::move(path)),
        prefix_(std::move(prefix)),
        writer_(writer) {}

  Result<std::string> read(const std::string& name) override {
    const auto folder = open_();
    if (!folder) return folder.status();
    Result<std::string> bytes = read_from((*folder)->get(), name);
    if (bytes && writer_ != 0) last_read_ = {name, *bytes};
    return bytes;
  }

  Status write(const std::string& name, const std::string& bytes) override {
    const auto folder = open_();
    if (!folder) return folder.status();
    const int at = (*folder)->get();
    if (writes_++ % writes_between_prunings == 0) prune(at);
    const std::string draft =
        fmt::format("{}{}.{:016x}{}", prefix_, name, writer_, temporary_suffix);
    unlinkat(at, draft.c_str(), 0);
    if (!write_private_file(at, draft, bytes)) return failed("write", name, errno);
    Status status = writer_ == 0 ? Status() : exclude_others(at, name, draft);
    if (status && renameat(at, draft.c_str(), at, (prefix_ + name).c_str()) != 0) {
      status = failed("write", name, errno);
    }
    if (!status) {
      unlinkat(at, draft.c_str(), 0);
      return status;
    }
    const Descriptor names([at] { return openat(at, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
    // A file system that cannot sync a folder returns EINVAL.
    if (!names || (fsync(names.get()) != 0 && errno != EINVAL)) return failed("sync", name, errno);
    return {};
  }

 private:
  Result<std::string> read_from(int folder, const std::string& name) const {
    std::optional<std::string> bytes = read_own_file(folder, prefix_ + name);
    if (!bytes && errno != ENOENT) return failed("read", name, errno);
    if (const auto former = bytes || !former_path_ ? std::nullopt : former_path_()) {
      // Other users can write to that folder, so a file of theirs is ignored.
      bytes = read_own_file(AT_FDCWD, *former + '/' + prefix_ + name);
      if (!bytes && errno != ENOENT && errno != EPERM) return failed("read", name, errno);
    }
    return std::move(bytes).value_or("");
  }

  /// Makes sure that renaming `draft` cannot undo another node's write, however long this node is
  /// frozen before it does so. A lock would not do, since a frozen node would keep it.
  ///
  /// Every writer makes its draft, deletes those of the others, and only then checks the record. Of
  /// two writers, one therefore either sees the other's record or has lost its own draft.
  Status exclude_others(int folder, const std::string& name, const std::string& draft) {
    int error = 0;
    const std::string start = prefix_ + name + '.';
    for (const std::string& other : names_in(path_of(folder), &error)) {
      const bool is_rival =
          other != draft && other.starts_with(start) && other.ends_with(temporary_suffix);
      if (is_rival && unlinkat(folder, other.c_str(), 0) != 0 && errno != ENOENT) error = errno;
    }
    if (error != 0) return failed("write", name, error);
    const auto [read_name, read_bytes] = std::exchange(last_read_, {});
    if (read_name != name) return {};
    const Result<std::string> bytes = read_from(folder, name);
    if (!bytes || *bytes == read_bytes) return bytes.status();
    return core::refuse(Code::unreachable, "another node has changed {}", path_ + prefix_ + name);
  }

  Status failed(const char* action, const std::string& name, int error) const {
    return core::refuse_errno(error, Code::file_io_error, "cannot {} {}", action,
                              path_ + prefix_ + name);
  }

  /// Deletes the histories that have not changed for the longest time.
  void prune(int folder) const {
    const std::filesystem::path path = path_of(folder);
    std::multimap<std::filesystem::file_time_type, std::string> by_age;
    for (const std::string& name : names_in(path)) {
      if (name.starts_with(prefix_) && name.ends_with(core::cluster::history_record_suffix)) {
        std::error_code ignored;
        by_age.emplace(std::filesystem::last_write_time(path / name, ignored), name);
      }
    }
    for (; by_age.size() > max_histories; by_age.erase(by_age.begin())) {
      unlinkat(folder, by_age.begin()->second.c_str(), 0);
    }
  }

  const Open open_;
  const FormerPath former_path_;
  const std::string path_;
  const std::string prefix_;
  const std::uint64_t writer_;
  /// The record's name and bytes.
  std::pair<std::string, std::string> last_read_;
  std::size_t writes_ = 0;
};

}  // namespace

std::shared_ptr<core::cluster::Records> make_host_records(HostFolder folder, std::string prefix,
                                                          core::cluster::NodeId node) {
  const auto kept = std::make_shared<const HostFolder>(std::move(folder));
  return std::make_shared<FolderRecords>([kept] { return kept->open(); }, kept->path_of(""),
                                         std::move(prefix), node,
                                         [kept] { return kept->former_path(); });
}

std::shared_ptr<core::cluster::Records> make_disk_records(std::string path, std::string prefix) {
  const auto open_folder = [path]() -> Result<HostFolder::Handle> {
    Descriptor folder([&] { return open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC); });
    if (!folder) return core::refuse_errno(errno, Code::file_io_error, "cannot open {}", path);
    return HostFolder::Handle(std::make_shared<Descriptor>(std::move(folder)));
  };
  return std::make_shared<FolderRecords>(open_folder, std::move(path) + '/', std::move(prefix), 0);
}

}  // namespace kvactor::backends::net
