#pragma once

#include <functional>
#include <memory>

#include <caf/actor_control_block.hpp>
#include <caf/node_id.hpp>

#include "backends/tls/handshakes.hpp"

namespace kvactor::detail {

/// Hands links to CAF's BASP broker, and takes them away. There is one link to each node: a new
/// link replaces the old one, whose proxies go down first. Any thread may call it, and no call
/// blocks.
class Links {
 public:
  using Connected = std::function<void(Result<caf::strong_actor_ptr>)>;

  explicit Links(caf::actor_system& system);

  void publish(caf::strong_actor_ptr actor) const;
  void accept(backends::net::Link link) const;
  /// Gives the actor that the other end has published.
  void connect(backends::net::Link link, backends::net::Clock::time_point deadline,
               Connected then) const;
  void disconnect(const caf::node_id& node) const;
  /// Closes every link, including those that arrive later.
  void stop() const;

 private:
  class Table;

  std::shared_ptr<Table> table_;
};

}  // namespace kvactor::detail
