#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/api/cache_state.hpp"
#include "runtime/wiring/node.hpp"
#include "tair/manager/file_folder.hpp"
#include "tair/model/instance.hpp"
#include "tair/model/key_status.hpp"

namespace kvactor::tair {

/// The trace id and the deadline of one of Tair's calls.
struct CallContext {
  std::string trace_id;
  core::Time deadline;
};

/// Owns a node, and reaches the manager through it: the node's own, or in a cluster the leader's.
/// Any thread may call it, and calls block.
class ManagerLink {
 public:
  /// An instance and its cache.
  struct Blocks {
    InstancePointer instance;
    std::shared_ptr<detail::CacheState> cache;
  };

  /// Starts a node with a manager. With a folder, blocks are files in it whenever this node's
  /// manager is in charge.
  static Result<std::shared_ptr<ManagerLink>> start(
      const config::Settings& settings, std::shared_ptr<const FileFolder> folder = nullptr,
      detail::StandIns stand_ins = {});

  explicit ManagerLink(std::shared_ptr<detail::Node> node) : node_(std::move(node)) {}
  ManagerLink(const ManagerLink&) = delete;
  ManagerLink& operator=(const ManagerLink&) = delete;
  ~ManagerLink();

  [[nodiscard]] detail::Node& node() const { return *node_; }
  /// Fails in a forked child, which may make no other call.
  [[nodiscard]] Status check_process() const;
  [[nodiscard]] CallContext make_context(std::string trace_id, Duration timeout) const;
  /// The options of a native call that is one step of Tair's call.
  [[nodiscard]] Options options_for(const CallContext& context) const;

  /// Sends a request to the manager, and waits for the answer. If the leader changes, it tries
  /// again within the deadline.
  Result<pb::Answer> ask(const pb::Request& request, const CallContext& context) const;

  /// Opens the instance's cache. Fails if the node cannot have such a cache, as for a spec that is
  /// larger than its pool.
  Result<Blocks> open(const InstancePointer& instance);
  /// The same, but asks the manager for the instance if it is not open yet.
  Result<Blocks> open(Key digest, const CallContext& context);

 private:
  std::optional<Blocks> find(Key digest);

  std::shared_ptr<detail::Node> node_;
  std::mutex mutex_;
  std::map<Key, Blocks> opened_;
};

/// A request about an instance and some keys. The caller sets its kind.
pb::Request request_about(Key digest, std::span<const Key> keys = {});

/// Unpacks and checks the statuses in an answer about this many keys.
Result<std::vector<KeyStatus>> key_statuses_in(const pb::Answer& answer, const Instance& instance,
                                               std::size_t keys);

/// Treats `incomplete` as success, for a removal or a reset that is only one step of a call. A node
/// that was not reached shares no blocks until it has caught up.
Status ignore_incomplete(const Status& status);

}  // namespace kvactor::tair
