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

/// Whose call it is, and until when.
struct CallContext {
  std::string trace_id;
  core::Time deadline;
};

/// A node, and through it the manager: its own, or in a cluster the leader's. Any thread may call
/// it, and calls block.
class Link {
 public:
  /// An instance and its cache.
  struct Blocks {
    InstancePointer instance;
    std::shared_ptr<detail::CacheState> cache;
  };

  /// If this node's manager is in charge and there is a folder, blocks are files in that.
  static Result<std::shared_ptr<Link>> start(const config::Settings& settings,
                                             std::shared_ptr<const FileFolder> folder = nullptr,
                                             detail::StandIns stand_ins = {});

  explicit Link(std::shared_ptr<detail::Node> node) : node_(std::move(node)) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  [[nodiscard]] detail::Node& node() const { return *node_; }
  /// Fails in a forked child, which may make no other call.
  [[nodiscard]] Status check_process() const;
  [[nodiscard]] CallContext make_context(std::string trace_id, Duration timeout) const;
  /// For a native call that is part of the errand.
  [[nodiscard]] Options options_for(const CallContext& context) const;

  /// It follows the lead to another node, within the deadline.
  Result<pb::Answer> ask(const pb::Request& request, const CallContext& context) const;

  /// Fails if the node cannot have such a cache, as for a spec that is larger than its pool.
  Result<Blocks> open(const InstancePointer& instance);
  /// The same, for an instance that the manager may have to describe first.
  Result<Blocks> open(Key digest, const CallContext& context);

 private:
  std::optional<Blocks> find(Key digest);

  std::shared_ptr<detail::Node> node_;
  std::mutex mutex_;
  std::map<Key, Blocks> opened_;
};

/// A request of no kind yet.
pb::Request request_about(Key digest, std::span<const Key> keys = {});

/// Those of an answer about so many keys, checked.
Result<std::vector<KeyStatus>> key_statuses_in(const pb::Answer& answer, const Instance& instance,
                                               std::size_t keys);

/// For a removal or a reset that is only a step of a call. The call goes on if a node was not
/// reached, since that node shares nothing before it has caught up.
Status ignore_incomplete(const Status& status);

}  // namespace kvactor::tair
