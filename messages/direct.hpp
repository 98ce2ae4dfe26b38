#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/replies_to.hpp>
#include <caf/typed_actor.hpp>

#include "core/load/direct_queue.hpp"
#include "messages/local.hpp"

// Loading from disk straight into a GPU. None of these leaves the process.

namespace kvactor::messages {

/// Asks storage where the blocks lie that only its disk has. The answer is a `core::Located`.
struct Locate {
  pb::Context context;
  core::CacheId cache = 0;
  std::uint64_t epoch = 0;
  std::vector<core::Item> items;
};

/// Asks storage for a code for each part, as `core::disk::confirm` gives them.
struct Confirm {
  pb::Context context;
  core::CacheId cache = 0;
  std::vector<core::PartRead> parts;
};

/// To a GPU's direct queue: read these parts into staging, and check them.
struct Stage {
  core::DirectQueue::Id id;
  core::Time deadline;
  std::vector<core::FilePart> parts;
  /// Held until the read has returned and its staging is free.
  core::KeepAlive keep_alive;
};

struct Staged {
  core::Staged read;
  /// The range is freed when the last copy of this is gone.
  std::shared_ptr<void> staging{};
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
  std::vector<core::FilePart> parts;
  std::uint64_t staging_offset = 0;
};

/// To a reader: there is nothing to read for now.
struct Rest {};

using DirectQueueActor =
    caf::typed_actor<caf::replies_to<Stage>::with<Staged>, caf::reacts_to<Withdraw>,
                     caf::reacts_to<Unstage>, caf::reacts_to<Tick>>;

using DirectReaderActor =
    caf::typed_actor<caf::replies_to<ReadDirect>::with<Staged>, caf::reacts_to<Rest>>;

}  // namespace kvactor::messages

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(kvactor::messages::Locate)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(kvactor::core::Located)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(kvactor::messages::Confirm)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(kvactor::messages::Stage)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(kvactor::messages::Staged)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(kvactor::messages::Withdraw)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(kvactor::messages::Unstage)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(kvactor::messages::ReadDirect)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(kvactor::messages::Rest)
