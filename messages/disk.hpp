#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "core/disk/io/device.hpp"
#include "core/disk/io/queue.hpp"
#include "messages/local.hpp"
#include "messages/typed.hpp"

// Between storage and the disk's actors: `core/disk/io/queue.hpp`, carried by messages. The work is
// passed by pointer, and storage does not touch it until it is back.

namespace kvactor::messages {

/// To a disk I/O actor: read or write these parts, and post them to `completions`.
struct StartIo {
  std::shared_ptr<core::disk::PartIo> io;
  std::shared_ptr<core::disk::Completions> completions;
};

/// To the disk checksums actor: compute those of this write, which is in flight.
struct ChecksumWrite {
  StartIo started;
};

/// To the disk checksums actor: the request has ended, so finish the I/O and post it.
struct FinishIo {
  StartIo started;
  core::disk::Errno error = 0;
};

/// To storage: the I/O now has its result.
struct IoFinished {
  std::shared_ptr<core::disk::PartIo> io;
};

/// To one or more disk files actors: run steps of this task until none is left. The actor that ends
/// the last posts it to `completions`.
struct RunFileTask {
  struct Steps {
    std::atomic<std::size_t> taken = 0;
    std::atomic<std::size_t> ended = 0;
    std::size_t count = 0;
  };

  std::shared_ptr<core::disk::FileTask> task;
  std::shared_ptr<core::disk::Completions> completions;
  std::shared_ptr<Steps> steps;
};

/// To storage: the task now has its results.
struct FileTaskFinished {
  std::shared_ptr<core::disk::FileTask> task;
};

/// From storage to itself, when a shutdown has waited long enough for the disk.
struct StopSpilling {};

using DiskRingActor = caf::typed_actor<caf::reacts_to<StartIo>, caf::reacts_to<Tick>>;
using DiskChecksumsActor =
    caf::typed_actor<caf::reacts_to<ChecksumWrite>, caf::reacts_to<FinishIo>>;
using BlockingIoActor = caf::typed_actor<caf::reacts_to<StartIo>>;
using DiskFilesActor = caf::typed_actor<caf::reacts_to<RunFileTask>>;

}  // namespace kvactor::messages
