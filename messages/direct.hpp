#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/gds/direct_queue.hpp"
#include "messages/local.hpp"
#include "messages/typed.hpp"

// Loading from disk straight into a GPU. None of these leaves the process.

namespace kvactor::messages {

/// Asks storage where the blocks lie that only its disk has.
struct Locate {
  using Reply = core::Located;

  pb::Context context;
  core::CacheId cache = 0;
  std::uint64_t epoch = 0;
  std::vector<core::Item> items;
};

/// Asks storage for a code for each part, as `core::disk::confirm` gives them.
struct Confirm {
  using Reply = pb::Codes;

  pb::Context context;
  core::CacheId cache = 0;
  std::vector<core::PartRead> parts;
};

struct Staged : core::Staged {
  /// The range is freed when the last copy of this is gone.
  std::shared_ptr<void> staging{};
};

/// To a GPU's direct queue: read these parts into staging, and check them.
struct Stage {
  using Reply = Staged;

  core::DirectQueue::Id id;
  core::Time deadline;
  std::vector<core::FilePart> parts;
  /// Held until the read has returned and its staging is free.
  core::KeepAlive keep_alive;
};

/// A transfer has ended, and wants none of its windows.
struct Withdraw {
  std::uint64_t transfer = 0;
};

/// To the queue, from a range that nobody holds any more.
struct Unstage {
  std::uint64_t staging_offset = 0;
};

/// To a reader.
struct ReadDirect {
  using Reply = Staged;

  std::vector<core::FilePart> parts;
  std::uint64_t staging_offset = 0;
};

/// To a reader: there is nothing to read for now.
struct Rest {};

using DirectQueueActor = caf::typed_actor<Answers<Stage>, caf::reacts_to<Withdraw>,
                                          caf::reacts_to<Unstage>, caf::reacts_to<Tick>>;

using DirectReaderActor = caf::typed_actor<Answers<ReadDirect>, caf::reacts_to<Rest>>;

}  // namespace kvactor::messages
