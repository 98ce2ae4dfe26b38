#pragma once

#include <memory>
#include <string>

#include "core/store/bucket.hpp"

namespace kvactor::backends::store {

/// The bucket in a folder that many hosts use at once, such as one on NFS or Lustre.
///
/// This call makes the folder, and `.kvactor-uploads` in it, where a file is written before it gets
/// its name. No later call makes either. So a folder that has been deleted or unmounted gives
/// errors, and never looks empty, until it is back.
///
/// What it makes is private to the user, unless the folder is set-group-ID and writable by its
/// group. It follows no symbolic link below the folder, and takes only regular files for objects.
Result<std::shared_ptr<core::store::Bucket>> open_folder_bucket(const std::string& path);

}  // namespace kvactor::backends::store
