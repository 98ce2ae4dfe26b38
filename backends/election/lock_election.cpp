#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <limits>
#include <sstream>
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
using core::cluster::NodeId;

// The winner of the lock takes a moment to write its claim, so the others retry.
constexpr int max_attempts = 50;
constexpr auto attempt_interval = std::chrono::milliseconds(2);
/// A claim that has expired may be a dead leader's, which the winner is about to overwrite.
constexpr int attempts_before_deposing = 10;
/// A challenger that has had its turn for this long is taken to be frozen too.
constexpr int attempts_before_jumping_queue = 40;

/// What the leader writes into the locked file.
struct LockClaim {
  /// The name of the leader's socket. It is empty until the leader has written it.
  std::string socket;
  NodeId node = 0;
  /// On the wall clock, which is the only one that all containers of a host share.
  std::int64_t expiry_ms = std::numeric_limits<std::int64_t>::max();
};

std::int64_t wall_clock_ms(Duration ahead = {}) {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch() + ahead;
  return std::chrono::duration_cast<std::chrono::milliseconds>(since_epoch).count();
}

/// Lets one challenger at a time replace this file, until it closes the descriptor. This kind of
/// lock is independent of the leader's `flock`.
bool take_challengers_turn(const Descriptor& file) {
  struct flock whole {};
  whole.l_type = F_WRLCK;
  return fcntl(file.get(), F_OFD_SETLK, &whole) == 0;
}

/// A frozen process keeps its locks. So the leader renews a claim in the file at each poll, and
/// once that has expired, a challenger puts a locked file of its own under the same name. The old
/// leader can tell from its descriptor alone that its file has lost its name.
class LockElection final : public core::cluster::Election {
 public:
  LockElection(HostFolder folder, std::string lock_name, NodeId node, Duration lease,
               Acceptor acceptor, bool may_lead)
      : folder_(std::move(folder)),
        lock_name_(std::move(lock_name)),
        node_(node),
        own_name_(socket_name(node, "leader")),
        lease_(lease),
        acceptor_(std::move(acceptor)),
        may_lead_(may_lead) {}
  LockElection(const LockElection&) = delete;
  LockElection& operator=(const LockElection&) = delete;
  ~LockElection() override { resign(); }

  Result<Leadership> poll() override { return stand(false); }
  Result<Leadership> challenge() override { return stand(true); }

  /// The claim in the file may be that of a leader that has died.
  Result<Leadership> abstain() override {
    resign();
    const auto folder = folder_.open();
    if (!folder) return folder.status();
    const LockClaim claim = parse(read_small_file((*folder)->get(), lock_name_).value_or(""));
    if (!claim.socket.empty()) return follow(claim);
    return Status(Code::unreachable, "no node of the cluster is running on this host");
  }

 private:
  Result<Leadership> stand(bool may_depose) {
    if (!may_lead_) return abstain();
    const auto folder = folder_.open();
    if (!folder) return folder.status();
    directory_ = *folder;
    if (lock_ && is_current(*lock_)) return lead();
    lock_ = nullptr;

    for (int attempt = 0; attempt < max_attempts; ++attempt) {
      Descriptor file = open_file(lock_name_);
      if (!file) return failed("open", errno);
      if (flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
        if (is_current(file)) return take(std::move(file));
        continue;
      }
      if (errno != EWOULDBLOCK) return failed("lock", errno);
      const LockClaim claim = claim_in(file);
      if (may_depose && claim.expiry_ms < wall_clock_ms()) {
        const bool is_turn =
            attempt >= attempts_before_deposing &&
            (take_challengers_turn(file) || attempt >= attempts_before_jumping_queue);
        if (is_turn && is_current(file)) return depose(claim.node);
      } else if (!claim.socket.empty()) {
        return follow(claim);
      }
      std::this_thread::sleep_for(attempt_interval);
    }
    return core::refuse(Code::unreachable, "the process that has locked {} is not listening yet",
                        folder_.path_of(lock_name_));
  }

  [[nodiscard]] Descriptor open_file(const std::string& name) const {
    return Descriptor([&] {
      return openat(directory_->get(), name.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                    0600);
    });
  }

  [[nodiscard]] LockClaim parse(const std::string& text) const {
    LockClaim claim;
    std::istringstream(text) >> claim.socket >> claim.node >> claim.expiry_ms;
    return claim.socket.size() == own_name_.size() ? claim : LockClaim{};
  }

  /// A winner that has not written its claim yet has one lease to do so.
  [[nodiscard]] LockClaim claim_in(const Descriptor& file) const {
    std::string text(128, '\0');
    text.resize(static_cast<std::size_t>(
        std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0)));
    LockClaim claim = parse(text);
    if (struct stat status{}; claim.socket.empty() && fstat(file.get(), &status) == 0) {
      const auto written = std::chrono::seconds(status.st_mtim.tv_sec) +
                           std::chrono::nanoseconds(status.st_mtim.tv_nsec);
      claim.expiry_ms =
          std::chrono::duration_cast<std::chrono::milliseconds>(written + lease_).count();
    }
    return claim;
  }

  [[nodiscard]] bool write_claim() const {
    const std::string text = fmt::format("{} {} {}\n", own_name_, node_, wall_clock_ms(lease_));
    return pwrite(lock_->get(), text.data(), text.size(), 0) == std::ssize(text);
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

  Leadership follow(const LockClaim& claim) {
    socket_.reset();
    return {.address = folder_.path_of(claim.socket), .can_lead = may_lead_};
  }

  /// Begins a term with a file that this node has locked.
  Result<Leadership> take(Descriptor file) {
    // Emptying the file makes other nodes wait, where they would follow a dead leader's claim.
    if (ftruncate(file.get(), 0) != 0) return failed("write", errno);
    lock_ = std::make_shared<const Descriptor>(std::move(file));
    ++term_;
    Result<Leadership> outcome = lead();
    if (!outcome) resign();
    return outcome;
  }

  /// The new file is complete and locked before it gets the name, so no third node can come first.
  Result<Leadership> depose(NodeId leader) {
    const int at = directory_->get();
    const std::string draft = own_name_ + ".lock" + temporary_suffix;
    Descriptor file = open_file(draft);
    if (!file || flock(file.get(), LOCK_EX | LOCK_NB) != 0) return failed("replace", errno);
    Result<Leadership> outcome = take(std::move(file));
    if (outcome && renameat(at, draft.c_str(), at, lock_name_.c_str()) != 0) {
      outcome = failed("replace", errno);
      resign();
    }
    if (outcome) {
      outcome->deposed = leader;
    } else {
      unlinkat(at, draft.c_str(), 0);
    }
    return outcome;
  }

  Result<Leadership> lead() {
    if (!socket_) socket_.emplace(folder_, own_name_, acceptor_);
    if (Status status = socket_->restore(); !status) return status;
    if (!write_claim()) return failed("write", errno);
    const auto is_held = [weak = std::weak_ptr(lock_)] {
      const std::shared_ptr<const Descriptor> file = weak.lock();
      struct stat status {};
      return file && fstat(file->get(), &status) == 0 && status.st_nlink != 0;
    };
    return Leadership{
        .is_mine = true, .address = folder_.path_of(own_name_), .term = term_, .is_held = is_held};
  }

  void resign() {
    if (lock_ && is_current(*lock_)) unlinkat(directory_->get(), lock_name_.c_str(), 0);
    lock_ = nullptr;
    socket_.reset();
  }

  Status failed(const char* step, int error) const {
    return core::refuse(Code::unreachable, "cannot {} {}: {}", step, folder_.path_of(lock_name_),
                        cause(error));
  }

  HostFolder folder_;
  std::string lock_name_;
  NodeId node_;
  std::string own_name_;
  Duration lease_;
  Acceptor acceptor_;
  bool may_lead_;
  HostFolder::Handle directory_;
  /// Null unless this node leads.
  std::shared_ptr<const Descriptor> lock_;
  std::uint64_t term_ = 0;
  std::optional<FolderSocket> socket_;
};

}  // namespace

std::unique_ptr<core::cluster::Election> make_lock_election(HostFolder folder,
                                                            const std::string& cluster,
                                                            core::cluster::NodeId node,
                                                            Duration lease, Acceptor acceptor,
                                                            bool may_lead) {
  return std::make_unique<LockElection>(std::move(folder), cluster_prefix(cluster) + "lock", node,
                                        lease, std::move(acceptor), may_lead);
}

}  // namespace kvactor::backends::net
