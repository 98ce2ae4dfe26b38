#include "backends/transport/host_folder.hpp"

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <filesystem>
#include <system_error>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/file/small_files.hpp"
#include "backends/transport/socket.hpp"
#include "core/devices/system_error.hpp"
#include "core/model/keys.hpp"

namespace kvactor::backends::net {
namespace {

namespace fs = std::filesystem;

constexpr const char* socket_suffix = ".kvsock";
constexpr std::time_t abandoned_after_seconds = 3600;

std::string absolute_path(const std::string& path) {
  std::error_code error;
  std::string whole = fs::absolute(path, error);
  if (error) whole = path;
  // With either ending, the system follows a symbolic link in spite of `O_NOFOLLOW`.
  while (whole.size() > 1 && (whole.ends_with('/') || whole.ends_with("/."))) whole.pop_back();
  return whole;
}

std::string own_folder_name() {
  return fmt::format("kvactor-{}", geteuid());
}

bool is_writable_by_others(const struct stat& status) {
  return (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

/// Deletes what another user has planted under a name that nodes use, and a credential or a lock
/// that others could open. The nodes restore those. Records cannot be restored, so they are only
/// made private. No other file is touched.
bool remove_unsafe_files(const Descriptor& folder) {
  int error = 0;
  for (const std::string& name : names_in(path_of(folder.get()), &error)) {
    const bool is_kvactors =
        name == credential_name || name.starts_with("cluster-") || name.ends_with(socket_suffix);
    struct stat status {};
    if (!is_kvactors || fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0)
      continue;
    const bool is_exposed = S_ISREG(status.st_mode) && (status.st_mode & (S_IRWXG | S_IRWXO)) != 0;
    const bool is_replaceable = name == credential_name || name.ends_with(".lock");
    if (status.st_uid != geteuid() || (is_exposed && is_replaceable)) {
      unlinkat(folder.get(), name.c_str(), 0);
    } else if (is_exposed) {
      claim_own_file(folder.get(), name);
    }
  }
  errno = error;
  return error == 0;
}

/// Other nodes trust the folder as soon as it is private, so it is cleaned before that. The second
/// cleaning is for what was planted meanwhile.
bool make_private(const Descriptor& folder) {
  return remove_unsafe_files(folder) && fchmodat(folder.get(), ".", S_IRWXU, 0) == 0 &&
         remove_unsafe_files(folder);
}

}  // namespace

Descriptor claim_own_file(int folder, const std::string& path) {
  Descriptor file([&] { return openat(folder, path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC); });
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return {};
  if (!S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
    file = {};
    errno = EPERM;
  } else if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    chmod(path_of(file.get()).c_str(), S_IRUSR | S_IWUSR);
  }
  return file;
}

HostFolder::HostFolder(const std::optional<std::string>& path)
    : named_path_(path ? std::optional(absolute_path(*path)) : std::nullopt) {}

std::string HostFolder::path() const {
  if (!named_path_) return "/tmp/" + own_folder_name();
  struct stat status {};
  if (lstat(named_path_->c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return *named_path_;
  std::string inside = *named_path_ + '/' + own_folder_name();
  if (status.st_uid != geteuid() || is_writable_by_others(status)) return inside;
  // Nodes that have moved there stay, since their newest records are there.
  const bool has_moved =
      lstat(inside.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
  return has_moved ? inside : *named_path_;
}

std::optional<std::string> HostFolder::former_path() const {
  return named_path_ == path() ? std::nullopt : named_path_;
}

Result<HostFolder::Handle> HostFolder::open() const {
  const std::string place = path();
  const std::string subject = fmt::format("the folder {} (cluster.folder)", place);
  const auto refuse = [&](const std::string& why) {
    return core::refuse(Code::invalid_config, "{} {}", subject, why);
  };
  const auto cannot = [&](const char* action) {
    return core::refuse_errno(errno, Code::invalid_config, "{} cannot be {}", subject, action);
  };
  const auto open_path = [&] { return ::open(place.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC); };
  Descriptor folder(open_path);
  if (!folder && errno == ENOENT) {
    std::error_code ignored;
    fs::create_directories(fs::path(place).parent_path(), ignored);
    if (mkdir(place.c_str(), S_IRWXU) != 0 && errno != EEXIST) return cannot("made");
    folder = Descriptor(open_path);
  }
  struct stat status {};
  if (!folder || fstat(folder.get(), &status) != 0) return cannot("opened");
  if (S_ISLNK(status.st_mode)) return refuse("is a symbolic link");
  if (!S_ISDIR(status.st_mode)) return refuse("is not a folder");
  if (status.st_uid != geteuid()) {
    return refuse(fmt::format("belongs to another user (uid {})", status.st_uid));
  }
  if (is_writable_by_others(status)) {
    // kvactor changes the permissions of its own kvactor-UID folders, and never of the user's.
    if (place == named_path_) return refuse("has just become writable by other users");
    // Kubernetes opens everything in a volume to the pod's `fsGroup`, each time that it mounts it.
    if (!make_private(folder)) return cannot("made private");
  }
  return Handle(std::make_shared<Descriptor>(std::move(folder)));
}

Result<Endpoint> HostFolder::endpoint(const std::string& name) const {
  const auto folder = open();
  if (!folder) return Status(Code::unreachable, folder.message());
  return Endpoint(*folder, name);
}

Result<core::cluster::HostId> HostFolder::host(Shared shared) const {
  const auto folder = open();
  if (!folder) return folder.status();
  const auto boot = read_small_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id");
  struct stat place {};
  struct stat network {};
  if (!boot || (shared != Shared::boot && fstat((*folder)->get(), &place) != 0) ||
      (shared == Shared::network_namespace && stat("/proc/self/ns/net", &network) != 0)) {
    return core::refuse_errno(errno, Code::invalid_config,
                              "a cluster needs /proc, to tell hosts apart");
  }
  const Key key =
      core::digest(fmt::format("{} {} {} {}", *boot, place.st_dev, place.st_ino, network.st_ino));
  return std::max<core::cluster::HostId>(key.high, 1);
}

Result<std::string> HostFolder::read_or_create(const std::string& name, const std::string& proposed,
                                               core::cluster::NodeId node) const {
  const auto folder = open();
  if (!folder) return folder.status();
  const int at = (*folder)->get();
  auto text = read_small_file(at, name);
  if (!text && errno == ENOENT) {
    const std::string temporary = fmt::format("{}.{:016x}{}", name, node, temporary_suffix);
    if (write_private_file(at, temporary, proposed) &&
        (linkat(at, temporary.c_str(), at, name.c_str(), 0) == 0 || errno == EEXIST)) {
      text = read_small_file(at, name);
    }
    const int error = errno;
    unlinkat(at, temporary.c_str(), 0);
    errno = error;
  }
  if (text) return *std::move(text);
  const int error = errno;
  return core::refuse_errno(error, Code::invalid_config, "cannot read or make {}", path_of(name));
}

void HostFolder::remove_stale_files() const {
  const auto folder = open();
  if (!folder) return;
  const int at = (*folder)->get();
  for (const std::string& name : names_in(path())) {
    struct stat status {};
    if (fstatat(at, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    const bool is_dead = S_ISSOCK(status.st_mode) && name.ends_with(socket_suffix) &&
                         !start_connecting({*folder, name}) && errno == ECONNREFUSED;
    const bool is_abandoned = name.ends_with(temporary_suffix) &&
                              std::time(nullptr) - status.st_mtime > abandoned_after_seconds;
    if (is_dead || is_abandoned) unlinkat(at, name.c_str(), 0);
  }
}

std::string cluster_prefix(const std::string& cluster) {
  const Key key = core::digest(cluster);
  return fmt::format("cluster-{:016x}{:016x}.", key.high, key.low);
}

std::string socket_name(core::cluster::NodeId node, const std::string& purpose) {
  return fmt::format("{}-{:016x}{}", purpose, node, socket_suffix);
}

FolderSocket::FolderSocket(HostFolder folder, std::string name, Acceptor acceptor)
    : folder_(std::move(folder)), name_(std::move(name)), acceptor_(std::move(acceptor)) {}

FolderSocket::~FolderSocket() {
  if (directory_) unlinkat(directory_->get(), name_.c_str(), 0);
}

Status FolderSocket::restore() {
  const auto folder = folder_.open();
  if (!folder) return folder.status();
  const int at = (*folder)->get();
  if (struct stat status{}; listener_ && fstatat(at, name_.c_str(), &status, 0) == 0) return {};

  // Between `bind` and `listen` a socket refuses connections, so under its final name another node
  // could delete it as stale.
  const std::string temporary = name_ + temporary_suffix;
  Descriptor socket = listen_on({*folder, temporary});
  if (!socket || renameat(at, temporary.c_str(), at, name_.c_str()) != 0) {
    const int error = errno;
    unlinkat(at, temporary.c_str(), 0);
    return core::refuse_errno(error, Code::invalid_config, "cannot listen on {}",
                              folder_.path_of(name_));
  }
  directory_ = *folder;
  listener_.emplace(acceptor_, std::move(socket));
  return {};
}

}  // namespace kvactor::backends::net
