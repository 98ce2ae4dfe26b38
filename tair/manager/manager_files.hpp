#pragma once

#include <memory>
#include <vector>

#include "actors/spawn.hpp"
#include "core/admission/keep_alive.hpp"
#include "tair/manager/file_folder.hpp"

// The actor that makes the manager's blocking calls on its folder, in the order of their requests.
// A file system may hang, so each request holds a keep-alive, and shutdown waits with a time limit.

namespace kvactor::tair {

/// Without any files, its reply only says that the earlier requests are done.
struct DeleteFiles {
  using Reply = Status;

  core::KeepAlive keep_alive;
  std::vector<FilePlace> files;
};

struct ListedFiles {
  std::vector<FilePlace> files;
  /// Otherwise the walk has ended, and the next request starts another.
  bool has_more = false;
};

/// Asks for the next few files of a walk through the folder.
struct ListFiles {
  using Reply = ListedFiles;

  core::KeepAlive keep_alive;
};

using ManagerFilesActor =
    caf::typed_actor<messages::Answers<DeleteFiles>, messages::Answers<ListFiles>>;

ManagerFilesActor spawn_manager_files(caf::actor_system& system, actors::Placement placement,
                                      std::shared_ptr<const FileFolder> folder);

}  // namespace kvactor::tair
