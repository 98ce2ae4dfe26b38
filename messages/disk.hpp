#pragma once

#include <memory>

#include "core/disk/queue.hpp"
#include "messages/local.hpp"
#include "messages/typed.hpp"

// Between storage and the disk's actors: `core/disk/queue.hpp`, carried by messages. The work is
// passed by pointer, and only the actor that has last received it may touch it.

namespace kvactor::messages {

/// To a disk I/O actor: read or write these parts, and post them to `completions`.
struct StartIo {
  std::shared_ptr<core::disk::PartIo> io;
  std::shared_ptr<core::disk::Completions> completions;
};

/// To storage: the I/O now has its result.
struct IoFinished {
  std::shared_ptr<core::disk::PartIo> io;
};

/// To the disk files actor: run this task, and post it to `completions`.
struct RunFileTask {
  std::shared_ptr<core::disk::FileTask> task;
  std::shared_ptr<core::disk::Completions> completions;
};

/// To storage: the task now has its results.
struct FileTaskFinished {
  std::shared_ptr<core::disk::FileTask> task;
};

/// From storage to itself, when a shutdown has waited long enough for the disk.
struct StopSpilling {};

using DiskRingActor = caf::typed_actor<caf::reacts_to<StartIo>, caf::reacts_to<Tick>>;
using BlockingIoActor = caf::typed_actor<caf::reacts_to<StartIo>>;
using DiskFilesActor = caf::typed_actor<caf::reacts_to<RunFileTask>>;

}  // namespace kvactor::messages
