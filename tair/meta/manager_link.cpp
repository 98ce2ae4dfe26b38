#include "tair/meta/manager_link.hpp"

#include "core/model/limits.hpp"
#include "messages/wire.hpp"
#include "runtime/api/failures.hpp"
#include "tair/manager/manager.hpp"

namespace kvactor::tair {
namespace {

/// A request is sent again only after a change of leader.
constexpr int max_attempts = 4;

Status malformed() {
  return {Code::internal_error, "the manager's answer was malformed"};
}

}  // namespace

Result<std::shared_ptr<ManagerLink>> ManagerLink::start(const config::Settings& settings,
                                                        std::shared_ptr<const FileFolder> folder,
                                                        detail::StandIns stand_ins) {
  const std::shared_ptr<detail::Service> manager = make_manager(std::move(folder));
  auto node = detail::Node::start(settings, std::move(stand_ins), manager.get());
  if (!node) return node.status();
  return std::make_shared<ManagerLink>(std::move(*node));
}

ManagerLink::~ManagerLink() {
  if (!node_->gate().is_inherited()) return;
  backends::leak(std::move(node_));
  backends::leak(std::move(opened_));
}

Status ManagerLink::check_process() const {
  if (!node_->gate().is_inherited()) return {};
  return {Code::shut_down, "this client belongs to the parent of a fork; create one in the child"};
}

CallContext ManagerLink::make_context(std::string trace_id, Duration timeout) const {
  trace_id.resize(std::min(trace_id.size(), core::max_text_bytes));
  return {std::move(trace_id), core::deadline_after(node_->gate().now(), timeout)};
}

Options ManagerLink::options_for(const CallContext& context) const {
  return {.timeout = std::max(context.deadline - node_->gate().now(), Duration::zero()),
          .trace_id = context.trace_id};
}

Result<pb::Answer> ManagerLink::ask(const pb::Request& request, const CallContext& context) const {
  for (int attempt = 1;; ++attempt) {
    const Result<std::string> body =
        node_->call_service(request.SerializeAsString(), context.deadline, context.trace_id).wait();
    if (body) {
      pb::Answer answer;
      if (!answer.ParseFromString(*body)) return malformed();
      return answer;
    }
    const bool has_lost_leader =
        body.code() == Code::not_leader || body.code() == Code::unreachable;
    const Duration left = context.deadline - node_->gate().now();
    if (!has_lost_leader || attempt == max_attempts || left <= Duration::zero()) {
      return body.status();
    }
    if (Status status = node_->await_leader(left); !status) return status;
  }
}

Result<std::vector<KeyStatus>> key_statuses_in(const pb::Answer& answer, const Instance& instance,
                                               std::size_t keys) {
  std::vector<KeyStatus> key_statuses = messages::unpack<KeyStatus>(answer.key_statuses());
  const auto is_known = [&](KeyStatus each) { return each.group < instance.groups(); };
  if (key_statuses.size() != keys || !std::ranges::all_of(key_statuses, is_known))
    return malformed();
  return key_statuses;
}

Result<ManagerLink::Blocks> ManagerLink::open(const InstancePointer& instance) {
  if (std::optional<Blocks> known = find(instance->digest())) return *std::move(known);
  // Not under the lock, since it may wait for other nodes.
  Result<std::shared_ptr<detail::CacheState>> cache = node_->open_state(instance->cache_spec());
  if (!cache) return cache.status();
  const std::lock_guard lock(mutex_);
  return opened_.emplace(instance->digest(), Blocks{instance, *cache}).first->second;
}

Result<ManagerLink::Blocks> ManagerLink::open(Key digest, const CallContext& context) {
  if (std::optional<Blocks> known = find(digest)) return *std::move(known);
  pb::Request request = request_about(digest);
  request.mutable_describe();
  const Result<pb::Answer> answer = ask(request, context);
  if (!answer) return answer.status();
  const Result<InstancePointer> instance = Instance::from(answer->registration());
  if (!instance || (*instance)->digest() != digest) return malformed();
  return open(*instance);
}

std::optional<ManagerLink::Blocks> ManagerLink::find(Key digest) {
  const std::lock_guard lock(mutex_);
  const auto found = opened_.find(digest);
  return found == opened_.end() ? std::nullopt : std::optional(found->second);
}

pb::Request request_about(Key digest, std::span<const Key> keys) {
  pb::Request request;
  request.set_high(digest.high);
  request.set_low(digest.low);
  request.set_keys(messages::pack(keys));
  return request;
}

Status ignore_incomplete(const Status& status) {
  return status.code() == Code::incomplete ? Status() : status;
}

}  // namespace kvactor::tair
