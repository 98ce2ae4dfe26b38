#pragma once

#include <concepts>
#include <optional>

#include "core/observe/counters.hpp"
#include "messages/cluster.hpp"
#include "messages/store.hpp"

// Which requests are traced as spans of their operations, and under which names.

namespace kvactor::messages {

/// The step that the sender of this request records while it waits for the reply, if any.
template <class Request>
constexpr std::optional<core::Step> step_of() {
  using enum kvactor::Stage;
  using Step = core::Step;
  using std::is_same_v;
  if (is_same_v<Request, pb::Match>) return Step{lookup, "match", "meta_lookup"};
  if (is_same_v<Request, pb::Inspect>) return Step{lookup, "inspect", "meta_lookup"};
  if (is_same_v<Request, pb::Retain>) return Step{lookup, "change retention", "meta_lookup"};
  if (is_same_v<Request, pb::Remove>) return Step{lookup, "remove", "meta_lookup"};
  if (is_same_v<Request, pb::Reset>) return Step{lookup, "reset", "meta_lookup"};
  if (is_same_v<Request, pb::Lookup>) return Step{lookup, "look up", "meta_lookup"};
  if (is_same_v<Request, pb::Seek>) return Step{lookup, "find holders", "meta_lookup"};
  if (OneOf<Request, pb::Begin, pb::Reserve>) return Step{lookup, "reserve", "session"};
  if (is_same_v<Request, pb::Claim>) return Step{lookup, "claim", "session"};
  if (OneOf<Request, pb::Filled, pb::Finish>) return Step{lookup, "commit", "session"};
  if (is_same_v<Request, Pin>) return Step{lookup, "pin", "storage"};
  if (is_same_v<Request, Fetch>) return Step{lookup, "fetch", "storage"};
  if (is_same_v<Request, Locate>) return Step{lookup, "locate", "storage"};
  if (is_same_v<Request, Allocate>) return Step{admission, "wait for room", "storage"};
  if (is_same_v<Request, Await>) return Step{admission, "wait for the GPU", "gpu_stream"};
  if (is_same_v<Request, Collect>) return Step{disk, "read", "disk"};
  if (is_same_v<Request, messages::Stage>) return Step{disk, "read", "direct_queue"};
  if (is_same_v<Request, pb::Flush>) return Step{disk, "flush", "disk"};
  if (is_same_v<Request, Restore>) return Step{network, "read from the store", "store"};
  if (is_same_v<Request, Next>) return Step{network, "borrow", "borrower"};
  if (is_same_v<Request, pb::Lend>) return Step{network, "lend", "lender"};
  if (is_same_v<Request, pb::Return>) return Step{network, "return", "lender"};
  if (is_same_v<Request, pb::FindHome>) return Step{lookup, "find home", "meta_lookup"};
  if (is_same_v<Request, pb::AskSlots>) return Step{network, "ask for slots", "grantor"};
  if (is_same_v<Request, pb::SlotsFilled>) return Step{network, "commit", "grantor"};
  if (is_same_v<Request, TakeLink>) return Step{network, "wait for a link", "link_pool"};
  if (OneOf<Request, Hear, Fill>) return Step{network, "receive", "link"};
  return std::nullopt;
}

/// Null unless the node is tracing and the context is an operation's.
inline core::SpanPointer open_span(core::Counters& counters, const std::optional<core::Step>& step,
                                   const pb::Context& context) {
  if (!step || !counters.spans->is_on() || context.operation_id() == 0) return nullptr;
  return std::make_shared<core::OpenSpan>(
      counters.spans, *step,
      Labels{context.operation_id(), context.external_id(), context.trace_id()});
}

}  // namespace kvactor::messages
