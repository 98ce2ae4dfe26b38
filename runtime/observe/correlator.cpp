#include "runtime/observe/correlator.hpp"

#include <unistd.h>

#include "core/model/refusal.hpp"
#include "core/model/tally.hpp"
#include "runtime/api/failures.hpp"

namespace kvactor {
namespace detail {
namespace {

constexpr std::size_t max_ids = 4096;
constexpr std::size_t max_stacks = 65'536;

}  // namespace

Correlator::Correlator() : main_thread_(getpid()) {}

Status Correlator::check_open() const {
  if (fork_detector_.is_inherited()) return inherited_handle();
  return is_closed_ ? core::explained(Code::shut_down) : Status();
}

Status Correlator::push(std::uint64_t external_id, ThreadId thread) {
  if (Status status = check_open(); !status) return status;
  if (thread <= 0) return core::refuse(Code::invalid_argument, "{} is no thread's id", thread);
  Shard& shard = shard_of(thread);
  const std::lock_guard lock(shard.mutex);
  if (const auto found = shard.stacks.find(thread); found != shard.stacks.end()) {
    if (found->second.size() == max_ids) {
      return core::refuse(Code::overloaded, "the thread has its limit of {} external ids", max_ids);
    }
    found->second.push_back(external_id);
    return {};
  }
  const auto made = shard.stacks.emplace(thread, std::vector{external_id}).first;
  if (stacks_++ < max_stacks) return {};
  --stacks_;
  shard.stacks.erase(made);
  return core::refuse(Code::overloaded, "the limit of {} threads with external ids is reached",
                      max_stacks);
}

Result<std::uint64_t> Correlator::pop(ThreadId thread) {
  if (Status status = check_open(); !status) return status;
  Shard& shard = shard_of(thread);
  const std::lock_guard lock(shard.mutex);
  const auto found = shard.stacks.find(thread);
  if (found == shard.stacks.end()) return std::uint64_t{0};
  const std::uint64_t former = found->second.back();
  found->second.pop_back();
  if (found->second.empty()) {
    shard.stacks.erase(found);
    --stacks_;
  }
  return former;
}

Status Correlator::set_callback(Correlation::Callback callback,
                                const std::vector<OperationKind>& kinds) {
  if (Status status = check_open(); !status) return status;
  if (!callback) return {Code::invalid_argument, "the request callback is empty"};
  auto registered = std::make_unique<Registered>(Registered{std::move(callback), {}});
  if (kinds.empty()) registered->kinds.set();
  for (const OperationKind kind : kinds) {
    const auto index = static_cast<std::size_t>(kind);
    if (index >= core::operation_kinds) {
      return core::refuse(Code::kind_not_found, "{} is no kind of operation", index);
    }
    registered->kinds.set(index);
  }
  if (const Registered* none = nullptr;
      !registered_.compare_exchange_strong(none, registered.get())) {
    return {Code::already_configured, "the runtime has a request callback already"};
  }
  owned_registered_ = std::move(registered);
  return {};
}

std::uint64_t Correlator::external_id(OperationKind kind, std::uint64_t operation_id) {
  const Registered* registered = registered_.load();
  if (registered != nullptr && registered->kinds[static_cast<std::size_t>(kind)] && !is_closed_) {
    try {
      if (const auto given = registered->callback({gettid(), kind, operation_id})) return *given;
    } catch (...) {
      warn("the request callback threw: " + status_of_exception().message());
    }
  }
  if (stacks_.load(std::memory_order_relaxed) == 0) return 0;
  const std::optional<std::uint64_t> own = top(gettid());
  return own ? *own : top(main_thread_).value_or(0);
}

std::optional<std::uint64_t> Correlator::top(ThreadId thread) {
  Shard& shard = shard_of(thread);
  const std::lock_guard lock(shard.mutex);
  const auto found = shard.stacks.find(thread);
  return found == shard.stacks.end() ? std::nullopt : std::optional(found->second.back());
}

}  // namespace detail

namespace {

template <class Call>
auto with(const std::shared_ptr<detail::Correlator>& correlator, Call call) noexcept
    -> decltype(call()) {
  return detail::without_exceptions([&]() -> decltype(call()) {
    if (!correlator) return Status(Code::invalid_argument, "the runtime was never started");
    return call();
  });
}

}  // namespace

Status Correlation::push(std::uint64_t external_id, std::optional<ThreadId> thread) const noexcept {
  return with(correlator_,
              [&] { return correlator_->push(external_id, thread ? *thread : gettid()); });
}

Result<std::uint64_t> Correlation::pop(std::optional<ThreadId> thread) const noexcept {
  return with(correlator_, [&] { return correlator_->pop(thread ? *thread : gettid()); });
}

Status Correlation::set_request_callback(Callback callback,
                                         const std::vector<OperationKind>& kinds) const noexcept {
  return with(correlator_, [&] { return correlator_->set_callback(std::move(callback), kinds); });
}

Correlation::Scope::Scope(Correlation correlation, std::uint64_t external_id) noexcept
    : correlation_(std::move(correlation)),
      thread_(gettid()),
      status_(correlation_.push(external_id, thread_)) {}

Correlation::Scope::~Scope() {
  if (status_) (void)correlation_.pop(thread_);
}

}  // namespace kvactor
