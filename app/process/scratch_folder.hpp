#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

namespace kvactor::app {

/// A temporary folder inside `parent`. The destructor deletes it with its contents.
class ScratchFolder {
 public:
  /// Throws if it cannot be made.
  explicit ScratchFolder(const std::filesystem::path& parent) {
    std::string pattern = parent / "kvactor-scratch-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) {
      const int error = errno;
      throw std::system_error(error, std::generic_category(),
                              "cannot make a folder in " + parent.string());
    }
    path_ = pattern;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace kvactor::app
