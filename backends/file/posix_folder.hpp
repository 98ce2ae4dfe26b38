#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "core/disk/io/device.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends {

/// The absolute path that `open_folder` uses.
Result<std::string> locate_folder(const std::string& path);

/// Makes the folder if need be, and locks it until the result and its files are destroyed.
/// `on_change` is told whether the files use direct I/O, when that is first known and if it
/// changes.
Result<std::shared_ptr<core::disk::Folder>> open_folder(
    const std::string& path, std::function<void(bool is_direct)> on_change);

/// Opens the folders of a tier that has several. Any thread may call it.
class Siblings {
 public:
  /// Like `open_folder`, but it gives null for a folder that is missing, unless it `may_make` one.
  /// Nor is the folder made again if it is deleted later, since that may be a missing mount. It
  /// fails if another path has led to the same folder.
  Result<std::shared_ptr<core::disk::Folder>> open(const std::string& path, bool may_make,
                                                   std::function<void(bool is_direct)> on_change);

 private:
  std::mutex mutex_;
  /// Where each path has last led, with links resolved.
  std::map<std::string, std::string> targets_;
};

}  // namespace kvactor::backends
