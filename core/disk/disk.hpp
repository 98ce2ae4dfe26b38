#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "core/disk/read/evacuator.hpp"
#include "core/disk/read/reader.hpp"
#include "core/disk/write/committer.hpp"
#include "core/disk/write/rewriter.hpp"
#include "core/disk/write/space.hpp"
#include "core/pool/pool.hpp"

namespace kvactor::core::disk {

/// One open folder of the tier, with its index, its space and its work in flight. A folder that
/// leaves and returns gets a new `Disk`.
class Disk {
 public:
  struct Setup {
    Devices devices;
    std::unique_ptr<Catalog> catalog;
    std::uint64_t capacity_bytes = 0;
    /// Its place in `disk.path`, and the length of that list.
    std::size_t index = 0;
    std::size_t listed = 1;
    /// Its id in the label, or 0 if there is none.
    std::uint64_t id = 0;
  };
  struct Hooks {
    Reader::Hooks reader;
    /// See `Committer`.
    std::function<void(Disk&)> committed;
    std::function<Time()> now;
  };

  Disk(Pool& pool, DiskPolicy& policy, Setup setup, std::shared_ptr<Completions> completions,
       Hooks hooks);
  Disk(const Disk&) = delete;
  Disk& operator=(const Disk&) = delete;

  [[nodiscard]] std::size_t index() const { return index_; }
  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] Catalog& catalog() { return *catalog_; }
  [[nodiscard]] Io& io() { return io_; }
  [[nodiscard]] Space& space() { return space_; }
  [[nodiscard]] Committer& committer() { return committer_; }
  [[nodiscard]] Reader& reader() { return reader_; }
  [[nodiscard]] Rewriter& rewriter() { return rewriter_; }

  /// See `Io::take`.
  bool take(const PartIo& io);
  void finished(const FileTask& task);
  /// Adds the notes of epochs that the catalog owes. Until it has, the disk takes no part.
  void write_notes();
  /// Goes on rewriting, evacuating and retiring regions. Returns whether there is more to do at
  /// once.
  bool make_room(bool may_read);

  /// Whether the files may be brought up to date with the catalog now.
  [[nodiscard]] bool may_commit() const {
    return !catalog_->needs_sweep() && !space_.is_retiring();
  }
  /// Commits and the making of room take turns, so that neither starves.
  bool has_just_committed = false;
  /// `Catalog::changes` when the running commit began, if that is a durable one, and when the last
  /// such commit began that has succeeded.
  std::optional<std::uint64_t> syncing_changes;
  std::uint64_t synced_changes = 0;
  /// False until the other disks know of this one.
  bool takes_parts;

  /// For a shutdown, once no spill is left. Returns true when nothing is left to do.
  bool prepare_to_close();

 private:
  const std::size_t index_;
  const std::uint64_t id_;
  std::unique_ptr<Catalog> catalog_;
  Io io_;
  Space space_;
  Committer committer_;
  Reader reader_;
  Evacuator evacuator_;
  Rewriter rewriter_;
};

}  // namespace kvactor::core::disk
