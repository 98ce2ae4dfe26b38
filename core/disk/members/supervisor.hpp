#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/disk/disks.hpp"
#include "core/disk/members/debts.hpp"
#include "core/disk/members/opening.hpp"

namespace kvactor::core::disk {

/// One folder of `disk.path`.
struct Listed {
  /// As it is configured, and as an absolute path.
  std::string path;
  std::string place;
  /// Without the folder, which each opening gives anew.
  Devices devices;
  OpenFolder::Claim claim;
  /// Set if the folder has been opened already.
  std::optional<OpenFolder> opened{};
};

/// Decides which disks are in use. It opens the listed folders, takes a disk out when it hangs or
/// keeps failing, opens it again once it works, and has the label written. A tier's only disk is
/// never taken out, since nothing could take its place.
///
///     away -> opening -> in use -> draining -> away
class Supervisor {
 public:
  struct Setup {
    std::vector<Listed> folders;
    /// For each.
    std::uint64_t capacity_bytes = 0;
    /// How long the start waits for the other disks, once it has one that holds something.
    Duration start_timeout{};
    /// For the ids of disks and debts. No two starts may have the same.
    std::uint64_t seed = 0;
  };
  struct Hooks {
    Disk::Hooks disk;
    /// The disk has been added to `Disks`, or has been removed.
    std::function<void(Disk&, std::map<Key, Holdings>&)> arrived;
    std::function<void(Disk&)> left;
    /// Asks for a call of `advance`.
    std::function<void(Time)> advance_by;
  };
  /// How the start has ended.
  struct Started {
    Status status{};
    /// For each folder, whether it is in use.
    std::vector<bool> are_in_use{};
  };

  Supervisor(Pool& pool, DiskPolicy& policy, Disks& disks, Setup setup,
             std::shared_ptr<Completions> completions, Hooks hooks);

  void start();
  /// Empty while the start goes on.
  [[nodiscard]] const std::optional<Started>& started() const { return started_; }
  void advance();
  /// Call this after work has been started, so that it is noticed if that never ends.
  void arm_watch();
  /// No folder is opened any more.
  void close() { is_closing_ = true; }

  /// The disk that had this work in flight. It may have left since.
  Disk* take(const PartIo& io);
  /// Null if nothing is left to do about the task.
  Disk* take(FileTask& task);

  [[nodiscard]] Debts& debts() { return debts_; }
  /// False for a single disk that has never been listed beside another.
  [[nodiscard]] bool keeps_label() const { return keeps_label_; }
  /// Whether every disk in use has the label as it is now, or has failed to write that.
  [[nodiscard]] bool is_recorded() const { return is_recorded(debts_.version(), true); }
  /// The error of one that has failed, or 0.
  [[nodiscard]] Errno label_error() const;
  /// Lets those try again at once.
  void retry_label();
  /// Why a removal may not have reached every disk. Empty if it has. A disk that is no longer
  /// listed counts only `with_unlisted`.
  [[nodiscard]] std::string shortfall(bool with_unlisted) const;

 private:
  enum class State : std::uint8_t { away, opening, in_use, draining };

  struct Slot {
    Listed listed;
    State state = State::away;
    /// In use, or what is left of it.
    std::unique_ptr<Disk> disk{};
    const FileTask* opening = nullptr;
    bool is_being_made = false;
    /// Why it is not in use.
    Status status{};
    bool has_failed = false;
    bool is_reported = false;
    Time retry_at = Time::max();
    Duration pause{};
    Time in_use_since{};
    /// Versions of the label: the first that names it, and the one in its folder.
    std::uint64_t known_from = 0;
    std::uint64_t recorded = 0;
    Errno label_error = 0;
  };

  [[nodiscard]] bool has_several() const { return slots_.size() > 1; }
  [[nodiscard]] bool is_recorded(std::uint64_t version, bool or_failed) const;
  void open(Slot& slot, bool may_make);
  void opened(Slot& slot, OpenFolder& result);
  void admit(Slot& slot, OpenFolder& result);
  [[nodiscard]] bool misses_a_member_beside(const Slot& arriving) const;
  void doubt_stranger(std::uint64_t id, const std::map<Key, Holdings>& holdings, bool is_any_away);
  void take_out(Slot& slot, const std::string& cause);
  void report_away(Slot& slot);
  void label_written(Slot& slot, const WriteLabel& done);
  void advance_start();
  void admit_first_disks();
  void end_start(Status status);
  void watch();
  void tend(Slot& slot);

  Pool& pool_;
  DiskPolicy& policy_;
  Disks& disks_;
  const std::shared_ptr<Completions> completions_;
  const Hooks hooks_;
  const std::uint64_t capacity_bytes_;
  const Duration start_timeout_;
  std::vector<Slot> slots_;
  Debts debts_;
  bool keeps_label_ = false;

  /// The start first gathers what every folder holds, and only then uses or makes any.
  bool is_gathering_ = true;
  Time waits_since_{};
  std::optional<Started> started_;
  std::optional<Time> next_tick_;
  bool is_closing_ = false;
};

}  // namespace kvactor::core::disk
