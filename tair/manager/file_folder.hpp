#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "backends/file/posix_file.hpp"
#include "kvactor/key.hpp"
#include "kvactor/result.hpp"

namespace kvactor::tair {

/// Names the file of one spec of one write of a block. Below the root, it is `INSTANCE/PART/` and
/// its `file_name`.
struct FilePlace {
  std::string instance;
  std::string part;
  Key key;
  std::uint32_t variant = 0;
};

/// The folder of a manager's file storage. Workers make the files, and this deletes them.
///
/// It deletes only files whose names prove that a manager chose them, and follows no link below the
/// root. Every call may block for long.
class FileFolder {
 public:
  /// Lists the blocks' files, a few at a time. It skips what it cannot read.
  class Walk {
   public:
    explicit Walk(const FileFolder& folder);

    [[nodiscard]] bool has_ended() const { return open_.empty(); }
    /// Returns the next files. The list may be empty although the walk has not ended.
    std::vector<FilePlace> next();

   private:
    void enter(const std::filesystem::path& folder);

    /// The open directories: the root, an instance's folder, and a spec's.
    std::vector<std::filesystem::directory_iterator> open_;
  };

  /// Makes the folder if need be, locks it, and deletes the blocks of earlier runs: nothing says
  /// which of those were finished.
  static Result<std::shared_ptr<const FileFolder>> open(const std::string& path,
                                                        std::uint64_t size_bytes);

  /// Absolute, with a slash at the end.
  [[nodiscard]] const std::string& root() const { return root_; }
  [[nodiscard]] std::uint64_t size_bytes() const { return size_bytes_; }

  /// A file that is not there is no failure.
  Status erase(const FilePlace& file) const;

 private:
  std::string root_;
  std::uint64_t size_bytes_ = 0;
  backends::Descriptor lock_;
};

}  // namespace kvactor::tair
