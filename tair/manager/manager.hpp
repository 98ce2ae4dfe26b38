#pragma once

#include <memory>

#include "tair/manager/file_folder.hpp"

namespace kvactor::detail {
class Service;
}

namespace kvactor::tair {

/// The service that answers `pb::Request`s. With a folder, blocks are files in it.
std::shared_ptr<detail::Service> make_manager(std::shared_ptr<const FileFolder> folder);

}  // namespace kvactor::tair
