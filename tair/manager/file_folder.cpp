#include "tair/manager/file_folder.hpp"

#include <algorithm>
#include <cerrno>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "backends/file/small_files.hpp"
#include "core/model/refusal.hpp"
#include "runtime/config/text.hpp"
#include "tair/model/uri.hpp"

namespace kvactor::tair {
namespace {

namespace fs = std::filesystem;
using backends::Descriptor;

/// No instance's folder starts with a dot.
constexpr const char* lock_name = ".kvactor-lock";
constexpr std::size_t levels = 3;
constexpr int entries_per_step = 1024;

Descriptor open_at(int folder, const std::string& name, int flags) {
  return Descriptor([&] { return openat(folder, name.c_str(), flags | O_CLOEXEC, 0666); });
}

Status cannot(std::string_view verb, const std::string& path, int error) {
  return core::refuse(Code::file_io_error, "the file storage cannot {} {}: {}", verb, path,
                      backends::net::cause(error));
}

bool fits_a_uri(unsigned char each) {
  return each >= ' ' && each <= '~' && each != '?' && each != '@' && each != '#';
}

}  // namespace

FileFolder::Walk::Walk(const FileFolder& folder) {
  enter(folder.root());
}

void FileFolder::Walk::enter(const fs::path& folder) {
  std::error_code ignored;
  open_.emplace_back(folder, ignored);
}

std::vector<FilePlace> FileFolder::Walk::next() {
  std::vector<FilePlace> found;
  std::error_code ignored;
  for (int step = 0; step < entries_per_step && !open_.empty(); ++step) {
    if (open_.back() == fs::directory_iterator()) {
      open_.pop_back();
      continue;
    }
    const fs::directory_entry entry = *open_.back();
    open_.back().increment(ignored);
    const fs::path& path = entry.path();
    if (open_.size() < levels) {
      if (!entry.is_symlink(ignored) && entry.is_directory(ignored)) enter(path);
    } else if (const auto name = parse_file_name(path.filename().native())) {
      const fs::path spec = path.parent_path();
      found.push_back({spec.parent_path().filename(), spec.filename(), name->first, name->second});
    }
  }
  return found;
}

Result<std::shared_ptr<const FileFolder>> FileFolder::open(const std::string& path,
                                                           std::uint64_t size_bytes) {
  std::error_code error;
  auto made = std::make_shared<FileFolder>();
  made->size_bytes_ = size_bytes;
  const std::string& root = made->root_ = (fs::absolute(path, error) / "").lexically_normal();
  if (path.empty() || error || !std::ranges::all_of(root, fits_a_uri)) {
    return core::refuse(Code::invalid_config,
                        "{} cannot be the file storage: a URI has no escapes, so its path must be "
                        "printable ASCII without ?, @ and #",
                        config::excerpt(root));
  }
  if (fs::create_directories(root, error); error) return cannot("make", root, error.value());
  made->lock_ = open_at(AT_FDCWD, root + lock_name, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK);
  if (!made->lock_) return cannot("write to", root, errno);
  if (flock(made->lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return cannot("lock", root, errno);
    return core::refuse(Code::invalid_config, "another node has {} as its file storage", root);
  }
  for (Walk walk(*made); !walk.has_ended();) {
    for (const FilePlace& file : walk.next()) {
      if (Status status = made->erase(file); !status) return status;
    }
  }
  return std::shared_ptr<const FileFolder>(std::move(made));
}

/// Opens the root by its path each time, since workers make it again if it is deleted.
Status FileFolder::erase(const FilePlace& file) const {
  constexpr int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW;
  const std::string name = file_name(file.key, file.variant);
  const Descriptor instance = open_at(AT_FDCWD, root_ + file.instance, flags);
  const Descriptor spec = instance ? open_at(instance.get(), file.part, flags) : Descriptor();
  if (spec && unlinkat(spec.get(), name.c_str(), 0) == 0) return {};
  const int error = errno;
  if (error == ENOENT) return {};
  return cannot("delete", fmt::format("{}{}/{}/{}", root_, file.instance, file.part, name), error);
}

}  // namespace kvactor::tair
