#include "tair/manager/file_folder.hpp"

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/net/files.hpp"
#include "core/refusal.hpp"
#include "runtime/config/text.hpp"
#include "tair/uri.hpp"

namespace kvactor::tair {
namespace {

namespace fs = std::filesystem;
using backends::Descriptor;

/// In the root it is the lock. No instance or spec has a name that starts with a dot.
constexpr const char* mark_name = ".kvactor";

Descriptor open_below(const Descriptor& folder, const std::string& name) {
  return Descriptor([&] {
    return openat(folder.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  });
}

Descriptor open_mark(const Descriptor& folder, int flags) {
  return Descriptor([&] {
    return openat(folder.get(), mark_name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
  });
}

Status cannot(std::string_view verb, const std::string& path, int error) {
  return core::refuse(Code::file_io_error, "the file storage cannot {} {}: {}", verb, path,
                      backends::net::cause(error));
}

/// Stops at the first failure, of `visit` or of the listing.
template <class Visit>
Status for_each_name(const std::string& path, Visit visit) {
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
    if (Status status = visit(entry->path().filename().string()); !status) return status;
  }
  return error ? cannot("list", path, error.value()) : Status();
}

Status erase_blocks(const Descriptor& folder, const std::string& path) {
  return for_each_name(path, [&](const std::string& name) {
    const bool is_done = !is_file_name(name) || unlinkat(folder.get(), name.c_str(), 0) == 0 ||
                         errno == ENOENT || errno == EISDIR;
    return is_done ? Status() : cannot("delete from", path, errno);
  });
}

}  // namespace

Result<std::shared_ptr<const FileFolder>> FileFolder::open(const std::string& path,
                                                           std::uint64_t size_bytes) {
  std::error_code error;
  auto made = std::make_shared<FileFolder>();
  made->size_bytes_ = size_bytes;
  made->root_ = (fs::absolute(path, error) / "").lexically_normal();
  const auto ends_a_path = [](unsigned char each) {
    return each == '?' || each == '@' || each == '#' || each < ' ' || each > '~';
  };
  if (path.empty() || error || std::ranges::any_of(made->root_, ends_a_path)) {
    return core::refuse(Code::invalid_config,
                        "{} cannot be the file storage: a URI has no escapes, so its path must be "
                        "printable ASCII without ?, @ and #",
                        config::excerpt(made->root_));
  }
  if (fs::create_directories(made->root_, error); error) {
    return cannot("make", made->root_, error.value());
  }
  made->folder_ =
      Descriptor([&] { return ::open(made->root_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
  if (made->folder_) made->lock_ = open_mark(made->folder_, O_RDWR | O_CREAT);
  if (!made->lock_) return cannot("write to", made->root_, errno);
  if (flock(made->lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return cannot("lock", made->root_, errno);
    return core::refuse(Code::invalid_config, "another node has {} as its file storage",
                        made->root_);
  }
  if (Status status = made->erase_leftovers(); !status) return status;
  return std::shared_ptr<const FileFolder>(std::move(made));
}

Status FileFolder::erase_leftovers() const {
  return for_each_name(root_, [&](const std::string& instance_name) {
    const Descriptor instance = open_below(folder_, instance_name);
    if (!instance || !open_mark(instance, O_RDONLY)) return Status();
    return for_each_name(root_ + instance_name, [&](const std::string& spec_name) {
      const Descriptor spec = open_below(instance, spec_name);
      return spec ? erase_blocks(spec, fmt::format("{}{}/{}", root_, instance_name, spec_name))
                  : Status();
    });
  });
}

Status FileFolder::claim(const Instance& instance) const {
  const std::string path = root_ + instance.folder();
  if (mkdirat(folder_.get(), instance.folder().c_str(), 0777) != 0 && errno != EEXIST) {
    return cannot("make", path, errno);
  }
  const Descriptor folder = open_below(folder_, instance.folder());
  return folder && open_mark(folder, O_RDONLY | O_CREAT) ? Status()
                                                         : cannot("write to", path, errno);
}

Status FileFolder::erase(const BlockFiles& files) const {
  const Instance& instance = *files.instance;
  const std::string name = file_name(files.key, files.standing.variant);
  const Descriptor folder = open_below(folder_, instance.folder());
  if (!folder) return errno == ENOENT ? Status() : cannot("open", root_ + instance.folder(), errno);
  Status failure;
  for (const std::uint32_t index : instance.specs_of(files.standing.group)) {
    const std::string& part = instance.specs()[index].part;
    const Descriptor spec = open_below(folder, part);
    if ((spec && unlinkat(spec.get(), name.c_str(), 0) == 0) || errno == ENOENT) continue;
    const int error = errno;
    failure =
        cannot("delete", fmt::format("{}{}/{}/{}", root_, instance.folder(), part, name), error);
  }
  return failure;
}

}  // namespace kvactor::tair
