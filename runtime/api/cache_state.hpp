#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "actors/transfer/providers.hpp"
#include "core/devices/gpu.hpp"
#include "core/model/selection.hpp"
#include "core/model/shape.hpp"
#include "core/observe/counters.hpp"
#include "core/observe/event_feed.hpp"
#include "runtime/api/session_token.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/operation/gate.hpp"

namespace kvactor::actors {
struct Route;
}

namespace kvactor::detail {

class Correlator;

/// What is behind a `Cache`. It may outlive its runtime, so it holds no actor.
struct CacheState {
  std::shared_ptr<Gate> gate;
  /// Valid only while a `KeepAlive` is held.
  const actors::Route* route = nullptr;
  /// The epoch that an operation called now belongs to. All handles of one cache share it.
  std::shared_ptr<std::atomic<std::uint64_t>> epoch;
  std::shared_ptr<const core::Shape> shape;
  config::Settings::Timeouts timeouts;
  /// Empty in a build without CUDA, and once the runtime has stopped.
  std::weak_ptr<core::Gpus> gpus;
  /// For the tokens of its sessions.
  core::cluster::NodeId node = 0;
  Key identity;
  std::shared_ptr<Correlator> correlator;
  std::shared_ptr<core::Counters> counters;
  core::CacheCounts* counts = nullptr;
  std::shared_ptr<core::EventFeed> events;
  /// Keeps the cache open on its node.
  std::shared_ptr<void> use;
  /// How many of the CPU lanes this handle's transfers use.
  std::size_t max_lanes = SIZE_MAX;
  /// If set, this handle's loads and saves use these in place of the cache's sources and sinks.
  std::shared_ptr<const actors::Providers> providers{};
};

/// What is behind a `WriteSession`. Its destructor aborts the session, if that is still open.
struct SessionState {
  SessionState(std::shared_ptr<CacheState> owner, std::shared_ptr<const core::Selection> blocks);
  /// For a session that another handle has begun.
  SessionState(std::shared_ptr<CacheState> owner, std::shared_ptr<const core::Selection> blocks,
               const SessionToken& token);
  SessionState(const SessionState&) = delete;
  SessionState& operator=(const SessionState&) = delete;
  ~SessionState();

  const std::shared_ptr<CacheState> cache;
  const std::shared_ptr<const core::Selection> selection;
  const core::WriteId write;
  /// The node that has the session, if that is another.
  const core::cluster::NodeId root = 0;
  const bool is_joined = false;
  /// What `begin_write` found for each block. Set before any caller has the session.
  std::vector<Code> begun;
  /// Whether the session actor has been asked to open it, and not yet to close it.
  std::atomic<bool> is_open{false};
};

}  // namespace kvactor::detail
