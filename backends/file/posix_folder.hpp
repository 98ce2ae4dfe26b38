#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/disk/device.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends {

/// The absolute path that `open_folder` uses.
Result<std::string> locate_folder(const std::string& path);

/// Makes the folder if need be, and locks it until the result and its files are destroyed.
/// `on_change` is told whether the files use direct I/O, when that is first known and if it
/// changes.
Result<std::shared_ptr<core::disk::Folder>> open_folder(
    const std::string& path, std::function<void(bool is_direct)> on_change);

}  // namespace kvactor::backends
