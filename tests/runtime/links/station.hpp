#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <string>

#include "app/process/scratch_folder.hpp"
#include "backends/transport/stream_upgrade.hpp"
#include "core/cluster/devices.hpp"
#include "core/cluster/node.hpp"
#include "core/shared_index/neighbours.hpp"
#include "runtime/config/settings.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/eventually.hpp"

namespace kvactor::test {

/// A scratch folder, and the settings of a cluster that meets in it.
struct Site {
  Site();

  [[nodiscard]] std::string path(const std::string& name) const { return scratch.path() / name; }
  /// Of a node that leads on a free port.
  [[nodiscard]] config::Settings listening() const;

  app::ScratchFolder scratch{std::filesystem::temp_directory_path()};
  config::Settings settings;
};

/// An actor system with a real network, which publishes an actor that echoes. Its calls block.
class Station {
 public:
  explicit Station(const config::Settings& settings, std::shared_ptr<core::PoolMemory> pool = {},
                   std::shared_ptr<backends::net::StreamUpgrade> upgrade = {});
  ~Station();

  [[nodiscard]] const Status& opened() const;
  [[nodiscard]] core::cluster::NodeId node() const;
  [[nodiscard]] core::cluster::HostId host() const;
  [[nodiscard]] std::shared_ptr<core::link::Streams> streams() const;

  Result<core::cluster::Leadership> elect(
      core::cluster::Stance stance = core::cluster::Stance::poll);
  /// Requires that it wins, and gives its address.
  std::string lead();

  /// The calls after these are about the actor that the last `connect` gave.
  Status connect(const std::string& address);
  /// Does not wait.
  void start_connecting(const std::string& address);
  /// Sends it this many times at once, and says whether all came back.
  bool echoes(const std::string& text, int times = 1);
  /// The same, with this thread taking the broker's turns where it can.
  bool echoes_from_caller(const std::string& text, int times);
  void disconnect();
  /// Whether its monitor gets a `down_msg`.
  bool sees_it_go();

  std::future<Result<core::shared_index::MappedPool>> map_pool(core::cluster::NodeId owner,
                                                               bool is_writable = false);
  void watch_mappings(std::function<void(std::uint64_t, bool)> changed);

  /// How many entries CAF's broker has for links and nodes.
  std::size_t broker_entries();

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace kvactor::test
