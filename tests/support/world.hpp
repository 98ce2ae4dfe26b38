#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/transfer/providers.hpp"
#include "core/eviction/policy.hpp"
#include "kvactor/kvactor.hpp"
#include "tests/support/blocks.hpp"
#include "tests/support/sim_bucket.hpp"

namespace kvactor::detail {
class Service;
}

namespace kvactor::test {

using namespace std::chrono_literals;

class SimDisk;

struct WorldOptions {
  std::uint64_t pool_bytes = 16_MiB;
  std::optional<std::uint64_t> max_blocks{};
  std::uint64_t queued_operations = 2000;
  std::uint64_t queued_bytes = 64_GiB;
  std::uint32_t lanes = 2;
  /// Picks the actor that runs next, whenever several could.
  std::uint64_t seed = 1;
  std::unique_ptr<core::Policy> policy{};
  /// If set, the runtime has a disk tier on it.
  SimDisk* disk = nullptr;
  std::uint64_t disk_bytes = 64_MiB;
  /// If set, the tier is in this real folder instead, and its reads and writes take no time.
  std::optional<std::string> folder{};
  Backends backends = Backends::defaults();
  detail::Service* service = nullptr;
  /// Loads ask these after the real sources.
  actors::Providers extra_sources{};
  /// See `detail::StandIns`.
  bool runs_short_calls = true;
  /// Listed after `disk`. Each needs a path of its own.
  std::vector<SimDisk*> disks{};
  /// The time of day at which the world starts.
  std::chrono::sys_seconds started_at = std::chrono::sys_days(std::chrono::year(2030) / 1 / 1);
  /// If set, the runtime has its store there.
  std::shared_ptr<SimBucket> bucket{};
  std::optional<std::uint64_t> store_bytes{};
};

/// A real runtime whose actors all run on the test's thread, one message at a time, in virtual
/// time.
///
/// Nothing happens until the test steps the world or waits for an operation. Waiting runs actors,
/// and moves the clock to the next timer when none can run.
class World {
 public:
  explicit World(WorldOptions options = {});
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  Runtime& runtime();
  /// For a front end, which must let go of it before the world ends.
  std::shared_ptr<detail::Node> node();
  /// Requires a spec that can be opened.
  Cache open(const CacheSpec& spec);

  /// Delivers one message to an actor that is not frozen, or ends one piece of the disk's work.
  bool step();
  void run_until_idle();
  /// Steps until `done`, which must come without the clock moving.
  void run_until(const std::function<bool()>& done);
  /// Moves the clock, and runs what that sets off.
  void advance(Duration time);
  /// Moves the clock and fires timers, but runs no actor.
  void skip(Duration time);
  [[nodiscard]] Duration elapsed() const;

  /// Actors of this name ("storage", "meta_lookup", "session", "copy_stream", "transfer",
  /// "completion") get no turn until `thaw`.
  void freeze(const std::string& actor);
  void thaw();
  /// Messages that wait for actors of this name.
  std::size_t mailbox(const std::string& actor);

  /// Runs inside each chunk's copy, before its bytes move. A code other than `ok` fails the chunk.
  void on_chunk(std::function<Code()> hook);
  [[nodiscard]] std::size_t chunks_copied() const;

  /// Parts that have slots in the pool.
  std::size_t parts_in_pool();
  /// Runs until idle, and names each credit, pass or lease that is still out. Empty if none is.
  std::string leaks();

  /// A digest of which actor ran when.
  [[nodiscard]] std::uint64_t history() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kvactor::test
