#include "actors/links/link_read.hpp"

#include "core/pool/budget.hpp"
#include "messages/steps.hpp"

namespace kvactor::actors {
namespace {

/// A window that needs no slots here. A longer one would only keep more pinned at the holder.
constexpr std::uint64_t direct_window_bytes = 8_MiB;
constexpr std::size_t max_unconsumed = 4;

}  // namespace

template <class Receiver, class Request, class Then>
void LinkRead::step(const Receiver& receiver, Request request, Then then) {
  core::Counters& counters = *route_.member->counters;
  core::SpanPointer span;
  if (counters.spans->is_on()) {
    span = messages::open_span(counters, messages::step_of<Request>(), request_.owner->context());
  }
  actor_.ask(
      receiver, std::move(request),
      [&listener = listener_, then = std::move(then)](ReplyTo<Request>& answer) mutable {
        then(answer);
        listener.advance();
      },
      std::move(span));
}

LinkRead::LinkRead(ActorBase& actor, const TransferRequest& request, Listener& listener,
                   Setup setup)
    : actor_(actor),
      request_(request),
      route_(*request.route->cluster),
      listener_(listener),
      setup_(std::move(setup)) {
  const Member& member = *route_.member;
  lease_.emplace(member.links, setup_.holder, member.fresh_id());
  step(member.links, lease_->request(), [this](messages::TakenLink& taken) {
    if (taken.code != Code::ok) return end({Code::unreachable, taken.cause}, true);
    link_ = std::move(taken.link);
    send_request();
  });
}

void LinkRead::send_request() {
  pb::Frame frame;
  pb::Read& read = *frame.mutable_read();
  read =
      messages::make<pb::Read>(route_.to_node(request_.owner->context(), holder()), setup_.items);
  *read.mutable_position() = setup_.position;
  const bool needs_slots = !setup_.buffers || setup_.keeps_copies;
  read.set_window_bytes(
      needs_slots ? core::Budget(route_.member->memory->bytes().size()).link_window_bytes()
                  : direct_window_bytes);
  lease_->set_idle(false);
  tell(link_, messages::Say{std::move(frame)});
  hear();
}

void LinkRead::hear() {
  step(link_, messages::Hear{}, [this](const messages::Heard& heard) {
    if (heard.code != Code::ok) return end({heard.code, heard.cause}, false);
    if (!heard.frame.has_window()) return end(messages::malformed(), false);
    take_window(heard.frame.window());
  });
}

void LinkRead::take_window(const pb::Window& window) {
  const std::vector<Code> codes = messages::codes_of(window);
  if (const Status status = messages::status_of(window); !status) return end(status, codes.empty());
  const auto items = std::span(setup_.items).subspan(next_item_);
  if (codes.empty() || codes.size() > items.size()) return end(messages::malformed(), false);
  for (std::size_t i = 0; i < codes.size(); ++i) {
    if (codes[i] != Code::ok) {
      listener_.failed(*this, items.subspan(i, 1), {codes[i], {}});
      continue;
    }
    coming_.push_back(items[i]);
    if (i < window.from_disk().size() && window.from_disk()[i] != 0) listener_.from_disk(items[i]);
  }
  next_item_ += codes.size();
  go_on();
}

void LinkRead::go_on() {
  if (coming_.empty()) return next_item_ == setup_.items.size() ? end({}, true) : hear();
  if (setup_.buffers && !setup_.keeps_copies) return fill({}, nullptr);
  is_paused_ = unconsumed_ >= max_unconsumed;
  if (!is_paused_) allocate();
}

void LinkRead::consumed() {
  --unconsumed_;
  if (is_paused_) go_on();
}

/// The slots count against the share of write sessions, so that a sender that stalls leaves saves
/// theirs.
void LinkRead::allocate() {
  allocating_ = route_.member->new_pool_lease();
  const core::LeaseId id = allocating_->id();
  const bool may_wait = !setup_.buffers && (request_.may_wait || unconsumed_ != 0);
  step(route_.member->storage,
       messages::Allocate{
           request_.owner->context(), {id, route_.cache->id, id, true, coming_}, may_wait},
       [this](messages::Leased& leased) {
         std::shared_ptr<PoolLease> lease = std::exchange(allocating_, nullptr);
         if (leased.code == Code::ok) return fill(std::move(leased.grant), std::move(lease));
         setup_.buffers ? fill({}, nullptr) : end(core::explained(leased.code), false);
       });
}

void LinkRead::fill(core::Grant slots, std::shared_ptr<PoolLease> lease) {
  const auto payload = std::make_shared<core::link::Payload>(
      core::link::Payload{setup_.buffers ? coming_ : slots.items, route_.cache->part_bytes,
                          std::move(slots), lease, setup_.buffers});
  const std::size_t count = payload->items.size();
  step(link_, messages::Fill{payload, count == coming_.size()},
       [this, payload, count, lease = std::move(lease)](const pb::Done& received) {
         if (const Status status = messages::status_of(received); !status)
           return end(status, false);
         coming_.erase(coming_.begin(), coming_.begin() + static_cast<std::ptrdiff_t>(count));
         if (payload->failure != Code::ok) {
           listener_.failed(*this, payload->items, core::explained(payload->failure));
           return go_on();
         }
         if (payload->has_new_checksums && setup_.keeps_copies) {
           tell(route_.member->storage,
                messages::KeepChecksums{lease->id(), std::move(payload->checksums)});
         }
         if (!setup_.buffers) ++unconsumed_;
         listener_.arrived(*this, {std::move(payload->items), std::move(payload->slots), lease});
         go_on();
       });
}

void LinkRead::end(const Status& status, bool is_link_idle) {
  lease_->set_idle(is_link_idle);
  lease_.reset();
  link_ = nullptr;
  coming_.insert(coming_.end(), setup_.items.begin() + static_cast<std::ptrdiff_t>(next_item_),
                 setup_.items.end());
  if (!coming_.empty()) listener_.failed(*this, coming_, status);
}

}  // namespace kvactor::actors
