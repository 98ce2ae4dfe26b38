#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "core/devices.hpp"
#include "core/gpu.hpp"
#include "core/policy.hpp"
#include "core/shape.hpp"
#include "kvactor/cache.hpp"
#include "kvactor/statistics.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/disk_setup.hpp"
#include "runtime/gate.hpp"

namespace caf {
class actor_system;
}

namespace kvactor::detail {

/// What a test puts in the place of the real thing. Whatever is left empty is real.
struct StandIns {
  /// Runs every actor on the test's thread, in its virtual time. It must outlive the node.
  caf::actor_system* system = nullptr;
  /// See `Gate::Hooks`.
  std::function<core::Time()> now;
  std::function<bool(core::Time)> step;
  std::shared_ptr<core::Copier> copier;
  std::unique_ptr<core::Policy> policy;
  /// Its counters are the node's own.
  core::disk::Devices disk{};
};

class Ensemble;

/// What is behind a `Runtime`: a gate, and the actors behind it.
class Node {
 public:
  static Result<std::shared_ptr<Node>> start(const config::Settings& settings,
                                             StandIns stand_ins = {});

  Node(const config::Settings& settings, StandIns stand_ins,
       std::shared_ptr<core::PoolMemory> memory, std::shared_ptr<core::Counters> counters,
       std::optional<OpenDisk> disk);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  Result<Cache> open(const CacheSpec& spec);
  [[nodiscard]] Statistics statistics() const;
  void shutdown();

  [[nodiscard]] Gate& gate() const { return *gate_; }
  /// Valid only for the holder of a pass.
  [[nodiscard]] Ensemble& ensemble() const { return *ensemble_; }

 private:
  [[nodiscard]] Status check_room(const core::Shape& shape) const;

  const config::Settings settings_;
  const std::shared_ptr<core::Counters> counters_;
  std::unique_ptr<Ensemble> ensemble_;
  std::shared_ptr<Gate> gate_;
  std::weak_ptr<core::Gpus> gpus_;

  struct Signal {
    std::mutex mutex;
    std::condition_variable changed;
    bool is_set = false;
  };
  std::shared_ptr<Signal> pool_released_ = std::make_shared<Signal>();

  std::mutex shutdown_mutex_;
  std::optional<core::Time> give_up_at_;
  bool joined_ = false;
};

}  // namespace kvactor::detail
