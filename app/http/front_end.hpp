#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "app/http/message.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::detail {
class Node;
}

namespace kvactor::app {

/// A shared folder in which clients keep their blocks as files.
struct FileStorage {
  std::string folder;
  /// The limit on all files together.
  std::uint64_t size_bytes = 0;
};

/// What `kvactor serve` runs: a node, and the API that its clients call over HTTP.
struct FrontEnd {
  std::shared_ptr<detail::Node> node;
  http::Handler api;
  /// The file storage that was asked for, with an absolute path.
  std::optional<FileStorage> files{};
};

/// Starts the node. A front end does that itself, because it adds actors of its own. It throws if
/// it fails: `BadInput` if the arguments are the cause.
using StartFrontEnd = FrontEnd (*)(const config::Settings& settings,
                                   const std::optional<FileStorage>& files);

}  // namespace kvactor::app
