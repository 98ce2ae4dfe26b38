#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "core/disk/catalog.hpp"
#include "core/disk/io.hpp"
#include "core/disk/space.hpp"

namespace kvactor::core::disk {

/// Brings the index files up to date with the catalog, one commit at a time.
///
/// A cell is written only after its data, so a process that is killed leaves none without it. A
/// loss of power can, and then the checksums fail. Each page is read back: an erasure that the disk
/// had lost would bring a removed record back.
class Committer {
 public:
  /// The records that a failed commit could not keep have been discarded by then.
  using Then = std::function<void(Errno)>;

  Committer(Catalog& catalog, Space& space, Io& io) : catalog_(catalog), space_(space), io_(io) {}

  /// What the commit that is running has failed with so far.
  [[nodiscard]] Errno error() const { return commit_ ? commit_->error : 0; }
  /// Whether the catalog has changed since the last commit began, and by how much data.
  [[nodiscard]] bool has_news() const { return catalog_.changes() != changes_; }
  [[nodiscard]] std::uint64_t news_bytes() const {
    return catalog_.appended_bytes() - appended_bytes_;
  }
  [[nodiscard]] bool are_erasures_durable() const { return catalog_.erasures() == erasures_; }

  /// Writes every change so far, and if `is_durable` syncs it. Requires that no task is running and
  /// no region retiring; it keeps a task running until it calls `then`.
  void start(bool is_durable, Then then);

 private:
  struct Due {
    std::set<std::uint32_t> pages;
    std::uint32_t cells = 0;
  };
  struct Commit {
    bool is_durable = false;
    Then then;
    /// By region.
    std::map<std::uint64_t, Due> due;
    std::vector<std::uint64_t> failed_regions{};
    bool has_any_passed = false;
    std::uint64_t erasures = 0;
    Errno error = 0;
  };
  struct Step;

  void add_control();
  void step();
  void check_folder();
  std::shared_ptr<Step> prepare(Region& region, Due& due) const;
  void conclude(Region& region, const Step& done);
  void roll_back(Region& region, const Step& failed);
  void finish();

  Catalog& catalog_;
  Space& space_;
  Io& io_;
  std::optional<Commit> commit_;
  std::uint64_t changes_ = 0;
  std::uint64_t appended_bytes_ = 0;
  std::uint64_t erasures_ = 0;
};

}  // namespace kvactor::core::disk
