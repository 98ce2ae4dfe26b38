#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "backends/posix_file.hpp"
#include "tair/manager/ledger.hpp"

namespace kvactor::tair {

/// The folder of a manager's file storage. Workers make the files, and this deletes them.
///
/// It deletes only what is named like a block, in an instance's folder that it has marked, and it
/// follows no link below the root. Every call may block for long.
class FileFolder {
 public:
  /// Makes the folder if need be, locks it, and deletes the blocks of earlier runs: nothing says
  /// which of those were finished.
  static Result<std::shared_ptr<const FileFolder>> open(const std::string& path,
                                                        std::uint64_t size_bytes);

  /// Absolute, with a slash at the end.
  [[nodiscard]] const std::string& root() const { return root_; }
  [[nodiscard]] std::uint64_t size_bytes() const { return size_bytes_; }

  /// Makes and marks the instance's folder.
  Status claim(const Instance& instance) const;
  /// A file that is not there is no failure.
  Status erase(const BlockFiles& files) const;

 private:
  Status erase_leftovers() const;

  std::string root_;
  std::uint64_t size_bytes_ = 0;
  backends::Descriptor folder_;
  backends::Descriptor lock_;
};

}  // namespace kvactor::tair
