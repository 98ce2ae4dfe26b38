#include "core/gds/direct_queue.hpp"

#include <algorithm>

#include "core/assert.hpp"

namespace kvactor::core {
namespace {

using namespace std::chrono_literals;

/// Leaves most of a load's default timeout for the other path. A read may take longer by what a
/// slow disk needs: 100 MiB and 1,000 requests a second.
constexpr Duration least_timeout = 500ms;
constexpr Duration timeout_per_mib = 10ms;
constexpr Duration timeout_per_part = 1ms;

}  // namespace

DirectQueue::DirectQueue(const DirectSettings& settings)
    : staging_bytes_(settings.staging_bytes), overdue_at_(settings.readers) {}

void DirectQueue::push(Id id, Time deadline, std::uint64_t size_bytes, std::size_t parts) {
  KVACTOR_ASSERT(size_bytes != 0 && size_bytes <= staging_bytes_ && size_bytes % page_bytes == 0);
  const Duration timeout = least_timeout +
                           timeout_per_mib * static_cast<std::int64_t>(size_bytes / 1_MiB) +
                           timeout_per_part * static_cast<std::int64_t>(parts);
  waiting_[id] = {deadline, size_bytes, timeout};
  by_urgency_.emplace(deadline, id);
}

void DirectQueue::withdraw(Id id) {
  if (const auto found = waiting_.extract(id)) by_urgency_.erase({found.mapped().deadline, id});
}

std::optional<DirectQueue::Start> DirectQueue::start_next(Time now) {
  const auto idle = std::ranges::find_if(overdue_at_, [](const auto& time) { return !time; });
  if (waiting_.empty() || idle == overdue_at_.end()) return std::nullopt;
  const Id id = by_urgency_.begin()->second;
  const Waiting& next = waiting_.at(id);
  const std::optional<std::uint64_t> offset = find_room(next.size_bytes);
  if (!offset) return std::nullopt;
  taken_[*offset] = next.size_bytes;
  *idle = now + next.timeout;
  withdraw(id);
  return Start{id, static_cast<std::uint32_t>(idle - overdue_at_.begin()), *offset};
}

std::optional<std::uint64_t> DirectQueue::find_room(std::uint64_t size_bytes) const {
  std::uint64_t free_from = 0;
  for (const auto& [offset, taken_bytes] : taken_) {
    if (offset - free_from >= size_bytes) return free_from;
    free_from = offset + taken_bytes;
  }
  return staging_bytes_ - free_from >= size_bytes ? std::optional(free_from) : std::nullopt;
}

std::optional<Time> DirectQueue::stalls_at() const {
  std::optional<Time> first;
  for (const std::optional<Time>& overdue : overdue_at_) {
    if (overdue && (!first || *overdue < *first)) first = overdue;
  }
  return first;
}

}  // namespace kvactor::core
