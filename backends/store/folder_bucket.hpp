#pragma once

#include <memory>
#include <string>

#include "core/store/bucket.hpp"

namespace kvactor::backends::store {

/// The bucket in a folder that many hosts use at once, such as one on NFS or Lustre.
///
/// This call touches no file, since the file system may hang. The bucket's first call makes the
/// folder, and `.kvactor-uploads` in it, where a file is written before it gets its name. Once that
/// has succeeded, no call makes either. So a folder that has been deleted or unmounted gives
/// errors, and never looks empty, until it is back.
///
/// What it makes is private to the user, unless the folder is set-group-ID and writable by its
/// group. It follows no symbolic link below the folder, and takes only regular files for objects.
std::shared_ptr<core::store::Bucket> open_folder_bucket(const std::string& path);

}  // namespace kvactor::backends::store
