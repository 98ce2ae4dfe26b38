#include <cerrno>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/election/elections.hpp"
#include "backends/file/small_files.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::net {
namespace {

using core::cluster::Leadership;

// The winner of the lock takes a moment to write its socket's name, so the others retry.
constexpr int max_attempts = 50;
constexpr auto attempt_interval = std::chrono::milliseconds(2);

class LockElection final : public core::cluster::Election {
 public:
  LockElection(HostFolder folder, std::string lock_name, std::string own_name, Acceptor acceptor,
               bool may_lead)
      : folder_(std::move(folder)),
        lock_name_(std::move(lock_name)),
        own_name_(std::move(own_name)),
        acceptor_(std::move(acceptor)),
        may_lead_(may_lead) {}
  LockElection(const LockElection&) = delete;
  LockElection& operator=(const LockElection&) = delete;
  ~LockElection() override {
    if (lock_ && is_current(lock_)) unlinkat(directory_->get(), lock_name_.c_str(), 0);
  }

  Result<Leadership> poll() override {
    const auto folder = folder_.open();
    if (!folder) return folder.status();
    directory_ = *folder;
    if (!may_lead_) return read_leader();
    if (lock_ && is_current(lock_)) return lead();
    lock_ = {};

    for (int attempt = 0; attempt < max_attempts; ++attempt) {
      Descriptor file([this] {
        return openat(directory_->get(), lock_name_.c_str(),
                      O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
      });
      if (!file) return failed("open", errno);
      if (flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
        if (is_current(file)) return take(std::move(file));
        continue;
      }
      if (errno != EWOULDBLOCK) return failed("lock", errno);
      std::string name(own_name_.size(), '\0');
      if (pread(file.get(), name.data(), name.size(), 0) == std::ssize(name)) {
        socket_.reset();
        return Leadership{.address = folder_.path_of(name)};
      }
      std::this_thread::sleep_for(attempt_interval);
    }
    return core::refuse(Code::unreachable, "the process that has locked {} is not listening yet",
                        folder_.path_of(lock_name_));
  }

 private:
  /// For a node that may not lead, and so must never take the lock. The name in the file may be
  /// that of a leader that has died.
  Result<Leadership> read_leader() const {
    const std::optional<std::string> name = read_small_file(directory_->get(), lock_name_);
    if (name && name->size() == own_name_.size())
      return Leadership{.address = folder_.path_of(*name)};
    return Status(Code::unreachable, "no node of the cluster is running on this host");
  }

  /// Whether `file` is still the one under the lock's name. A lock on a deleted file keeps nobody
  /// out.
  [[nodiscard]] bool is_current(const Descriptor& file) const {
    struct stat held {};
    struct stat named {};
    return fstat(file.get(), &held) == 0 &&
           fstatat(directory_->get(), lock_name_.c_str(), &named, 0) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
  }

  Result<Leadership> take(Descriptor file) {
    // Emptying the file makes other nodes wait, where they would follow a dead leader's name.
    if (ftruncate(file.get(), 0) != 0) return failed("write", errno);
    Result<Leadership> outcome = lead();
    if (outcome &&
        pwrite(file.get(), own_name_.data(), own_name_.size(), 0) != std::ssize(own_name_)) {
      outcome = failed("write", errno);
    }
    if (outcome) {
      lock_ = std::move(file);
    } else {
      socket_.reset();
    }
    return outcome;
  }

  Result<Leadership> lead() {
    if (!socket_) socket_.emplace(folder_, own_name_, acceptor_);
    if (Status status = socket_->restore(); !status) return status;
    return Leadership{.is_mine = true, .address = folder_.path_of(own_name_)};
  }

  Status failed(const char* step, int error) const {
    return core::refuse(Code::unreachable, "cannot {} {}: {}", step, folder_.path_of(lock_name_),
                        cause(error));
  }

  HostFolder folder_;
  std::string lock_name_;
  std::string own_name_;
  Acceptor acceptor_;
  bool may_lead_;
  HostFolder::Handle directory_;
  Descriptor lock_;
  std::optional<FolderSocket> socket_;
};

}  // namespace

std::unique_ptr<core::cluster::Election> make_lock_election(HostFolder folder,
                                                            const std::string& cluster,
                                                            core::cluster::NodeId node,
                                                            Acceptor acceptor, bool may_lead) {
  return std::make_unique<LockElection>(std::move(folder), cluster_prefix(cluster) + "lock",
                                        socket_name(node, "leader"), std::move(acceptor), may_lead);
}

}  // namespace kvactor::backends::net
