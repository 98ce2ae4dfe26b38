#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/disk/members/label.hpp"
#include "core/disk/recovery.hpp"

// The file tasks by which a folder becomes, and stays, one of a tier's disks.

namespace kvactor::core::disk {

/// Locks a folder, and reads its label and its index.
struct OpenFolder {
  /// Gives null if the folder is missing and may not be made.
  using Claim = std::function<Result<std::shared_ptr<Folder>>(bool may_make)>;

  Claim claim;
  bool may_make = false;
  std::uint64_t capacity_bytes = 0;
  /// For a disk that has failed: it must prove that it can be written, by writing its label.
  bool tests_writing = false;
  /// Whatever still holds the folder's files from before. Closing them may block, so it is done
  /// here.
  std::shared_ptr<void> previous{};

  Status status{};
  /// Null after a failure, and if the folder is missing.
  std::shared_ptr<Folder> folder{};
  std::optional<LabelFile> label{};
  Recovered recovered{};
  /// For the log.
  std::vector<std::string> warnings{};

  void run();
};

struct WriteLabel {
  LabelFile file;
  /// See `Debts::version`.
  std::uint64_t version = 0;

  Errno error = 0;

  void run(Folder& folder) { error = write_label(folder, file); }
};

}  // namespace kvactor::core::disk
