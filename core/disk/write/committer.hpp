#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "core/disk/catalog.hpp"
#include "core/disk/io/io.hpp"
#include "core/disk/write/space.hpp"

namespace kvactor::core::disk {

/// Brings the index files up to date with the catalog, one commit at a time.
///
/// A commit writes all its pages first, and then syncs all its files at once, so that they share
/// the file system's journal commit and the device's flush.
///
/// A cell is written only after its data, so a killed process leaves no cell without data. A loss
/// of power can, and then the record fails its checksums. Each page is read back, because an
/// erasure that the disk had silently lost would bring a removed record back.
class Committer {
 public:
  /// `committed` is the last step of each commit. The records that the commit could not keep have
  /// been discarded by then, and `error` has its result.
  Committer(Catalog& catalog, Space& space, Io& io, std::function<void()> committed)
      : catalog_(catalog), space_(space), io_(io), committed_(std::move(committed)) {}

  /// The error that the running commit has met so far, or 0.
  [[nodiscard]] Errno error() const { return commit_ ? commit_->error : 0; }
  /// Whether the catalog has changed since the last commit began, and how much data was added.
  [[nodiscard]] bool has_changes() const { return catalog_.changes() != changes_; }
  [[nodiscard]] std::uint64_t uncommitted_bytes() const {
    return catalog_.appended_bytes() - appended_bytes_;
  }
  [[nodiscard]] bool are_erasures_durable() const { return catalog_.erasures() == erasures_; }

  /// Writes every change so far, and if `is_durable` syncs it. Requires that no task is running and
  /// no region retiring; it keeps a task running until it calls `committed`.
  void start(bool is_durable);
  void finished(const WriteIndexes& done);
  void finished(const SyncFiles& done);

 private:
  /// What a commit has yet to write of one region, and how many cells that region had at its start.
  struct Due {
    std::set<std::uint32_t> pages;
    std::uint32_t cells = 0;
    bool has_pages = !pages.empty();
    bool is_written = false;
  };
  struct Commit {
    bool is_durable = false;
    /// By region. One that fails is taken out.
    std::map<std::uint64_t, Due> due{};
    std::vector<std::uint64_t> failed_regions{};
    bool has_any_succeeded = false;
    std::uint64_t erasures = 0;
    Errno error = 0;
  };

  void include_healthy_region();
  void step();
  void sync();
  static WriteIndex prepare(Region& region, Due& due, std::size_t pages);
  void roll_back(Region& region, const char* action, Errno error);
  void finish();

  Catalog& catalog_;
  Space& space_;
  Io& io_;
  std::function<void()> committed_;
  std::optional<Commit> commit_;
  std::uint64_t changes_ = 0;
  std::uint64_t appended_bytes_ = 0;
  std::uint64_t erasures_ = 0;
};

}  // namespace kvactor::core::disk
