#include "actors/cluster/follower.hpp"

#include "actors/transfer/use_reports.hpp"
#include "core/model/limits.hpp"

namespace kvactor::actors {
namespace {

using messages::make;
using State = messages::Linked::State;

/// A disk that hangs must not collect requests for ever.
constexpr std::size_t max_flushes = 1024;

}  // namespace

Follower::Follower(Actor<messages::MemberLookupActor>& actor, LocalLookup& local,
                   MemberPointer member, const Key& identity, std::vector<std::uint64_t> part_bytes,
                   std::string spec_text, core::cluster::History history,
                   std::shared_ptr<messages::NeighbourReads> reads)
    : actor_(actor),
      local_(local),
      member_(std::move(member)),
      identity_(identity),
      part_bytes_(std::move(part_bytes)),
      spec_text_(std::move(spec_text)),
      history_(std::move(history)),
      reads_(std::move(reads)),
      detached_at_(actor_.now()) {}

core::Time Follower::limit_for(const pb::Context& context) {
  return core::deadline_after(actor_.now(), messages::remaining(messages::shortened(context)));
}

void Follower::wait(core::Time limit, std::function<bool()> is_ready,
                    std::function<void(bool)> then) {
  waiters_.add(limit, std::move(is_ready), std::move(then));
  actor_.arm(waiters_.deadlines());
}

void Follower::tick() {
  send_use_reports(*member_, actor_.now(), identity_, *reads_);
  purge();
  waiters_.wake(actor_.now());
  actor_.arm(waiters_.deadlines());
}

void Follower::linked(messages::Linked link) {
  if (std::exchange(has_attached_on_link_, false) && link.state == State::lost) {
    const core::Time since = is_attached() ? actor_.now() : detached_at_;
    grace_until_ = std::min(link.grace_until, since + member_->timeout);
  }
  link_ = link.state;
  attach();
}

void Follower::set_used(bool is_used) {
  is_used_ = is_used;
  if (attachment_ == 0) return;
  auto notice = make<pb::Usage>(messages::addressed({}, identity_));
  notice.set_state(is_used ? pb::Usage::USED : pb::Usage::UNUSED);
  tell(member_->leader, std::move(notice));
}

void Follower::detach() {
  if (is_attached()) detached_at_ = actor_.now();
  attachment_ = 0;
  have_others_announced_ = false;
  announcer_.reset();
  publish_position();
  actor_.tick_soon();
}

void Follower::attach() {
  detach();
  if (link_ != State::joined) return;
  auto request = make<pb::Attach>(messages::addressed({}, identity_));
  request.mutable_part_bytes()->Add(part_bytes_.begin(), part_bytes_.end());
  request.set_spec_text(spec_text_);
  request.set_attachment(attachment_ = member_->random_id());
  request.set_is_used(is_used_);
  *request.mutable_history() = messages::to_message(history_);
  actor_.ask(member_->leader, std::move(request),
             [this, attachment = attachment_](pb::Done& answer) {
               if (attachment != attachment_) return;
               const Status status = messages::status_of(answer);
               have_others_announced_ = status.ok();
               actor_.tick_soon();
               if (status) return;
               detach();
               // These two codes mean that the link is lost. The membership actor will report the
               // next one.
               if (status.code() != Code::unreachable && status.code() != Code::not_leader) {
                 member_->warn("a cache is not shared with the cluster: " + status.message());
               }
             });
}

bool Follower::was_refused(std::uint64_t attachment, Code code) {
  if (code != Code::unreachable && code != Code::not_leader) return false;
  if (attachment == attachment_) attach();
  return true;
}

void Follower::wait_for_leader(core::Time limit, std::function<bool()> is_ready,
                               std::function<void()> then) {
  const core::Time hope = detached_at_ + member_->timeout;
  wait(
      std::min(limit, hope),
      [this, hope, is_ready = std::move(is_ready)] {
        return is_ready() || link_ == State::closing || actor_.now() >= hope;
      },
      [then = std::move(then)](bool /*is_ready*/) { then(); });
}

void Follower::once_able_to_store(const pb::Context& context, std::function<void()> then) {
  wait_for_leader(
      limit_for(context), [this] { return can_store(); }, std::move(then));
}

void Follower::await(const pb::Await& request, const Reply<>& answer) {
  const auto is_ready = [this, with_others = request.with_others()] {
    if (attachment_ == 0) return link_.has_value();
    return is_attached() && announcer_->is_inventory_acknowledged() &&
           (have_others_announced_ || !with_others);
  };
  wait(core::deadline_after(actor_.now(), messages::remaining(request.context())), is_ready,
       [answer](bool /*is_ready*/) { answer({}); });
}

bool Follower::is_up_to_date() const {
  if (is_attached()) return member_->neighbours->is_member_at(actor_.now());
  return actor_.now() < grace_until_;
}

/// A request that the leader has passed on is behind every removal that its sender knows of. One
/// from a link is not, so it says how far its sender has come.
void Follower::admit(const pb::Admit& request, const Reply<>& answer) {
  const auto verdict = [this, request] {
    const pb::Position& at = request.position();
    const bool is_in_grace = request.has_position() && actor_.now() < grace_until_;
    if (purge_ || (!is_attached() && !is_in_grace)) return Code::unreachable;
    if (request.has_position() && request.epoch() >= local_.epoch() &&
        !history_.includes({at.epoch(), at.epoch_id()}, {at.count(), at.id()})) {
      return Code::unreachable;
    }
    return request.epoch() == local_.epoch() ? Code::ok : Code::voided;
  };
  const auto reply = [verdict, answer](bool /*is_ready*/) {
    verdict() == Code::ok ? answer({}) : answer.fail(verdict());
  };
  if (!request.has_position()) return reply(true);
  // What this node has missed is on its way, unless it has been without a leader for long.
  const core::Time hope = (is_attached() ? actor_.now() : detached_at_) + member_->timeout / 2;
  wait(
      std::min(limit_for(request.context()), hope),
      [verdict] { return verdict() != Code::unreachable; }, reply);
}

pb::Permitted Follower::permit(const pb::Permit& request) const {
  const auto later = request.has_since()
                         ? history_.removed_since({request.since().count(), request.since().id()})
                         : std::vector<core::Item>();
  if (request.epoch() != local_.epoch() || !later) {
    return messages::status_reply<pb::Permitted>(core::explained(Code::voided));
  }
  pb::Permitted permitted;
  if (!owed_.is_empty() || !later->empty()) {
    const Code if_removed = request.has_since() ? Code::voided : Code::miss;
    std::vector<Code> codes;
    for (const bool is_removed : owed_.covers(messages::items_of(request), *later)) {
      codes.push_back(is_removed ? if_removed : Code::ok);
    }
    permitted.set_codes(messages::pack(codes));
  }
  permitted.set_digest(reads_->position);
  pb::Position& position = *permitted.mutable_position();
  position.set_epoch(history_.epoch.counter);
  position.set_epoch_id(history_.epoch.id);
  position.set_count(history_.mark().count);
  position.set_id(history_.mark().id);
  return permitted;
}

void Follower::announce(bool is_awaited) {
  if (is_attached() && announcer_->is_far_behind()) attach();
  // During a purge the inventory is held back, since its blocks are about to be dropped.
  const auto batch = is_attached() ? announcer_->next(!purge_, is_awaited) : std::nullopt;
  if (!batch) return;
  auto notice = make<pb::Announce>(messages::addressed({}, identity_));
  notice.set_attachment(attachment_);
  notice.set_sequence(batch->sequence);
  notice.set_epoch_id(history_.epoch.id);
  notice.set_changes(messages::pack(batch->changes));
  if (!batch->needs_reply) return tell(member_->leader, std::move(notice));
  actor_.ask(member_->leader, std::move(notice),
             [this, attachment = attachment_](pb::Done& answer) {
               if (was_refused(attachment, messages::code_in(answer)) || attachment != attachment_)
                 return;
               announcer_->acknowledge();
               announce();
               waiters_.wake(actor_.now());
             });
}

void Follower::once_announced(const pb::Context& context, std::function<void()> then) {
  const bool is_awaited = context.remaining_ns() != 0;
  announce(is_awaited);
  if (!is_attached() || !is_awaited) {
    then();
    return;
  }
  const auto is_ready = [this, attachment = attachment_, position = announcer_->position()] {
    return attachment != attachment_ || announcer_->is_acknowledged(position);
  };
  wait(limit_for(context), is_ready, [then = std::move(then)](bool /*is_ready*/) { then(); });
}

/// Two nodes at the same position have followed the same resets and removals.
void Follower::publish_position(std::span<const core::Item> removed) {
  using core::cluster::mix;
  const core::disk::Mark mark = history_.mark();
  const std::uint64_t position =
      is_attached() ? mix(mix(history_.epoch.counter, history_.epoch.id), mix(mark.count, mark.id))
                    : 0;
  reads_->position = owed_.is_empty() ? position : 0;
  const std::pair for_store(history_.store_position, !purge_);
  if (local_.store() && std::exchange(told_store_, for_store) != for_store) {
    tell(local_.store(),
         messages::MarkersApplied{
             local_.cache(), for_store.first, for_store.second, {removed.begin(), removed.end()}});
  }
  const std::uint64_t listed = purge_ ? 0 : position;
  if (std::exchange(listed_position_, listed) == listed) return;
  tell(member_->storage, messages::Followed{local_.cache(), listed});
}

Follower::Change Follower::begin_change(std::span<const core::Item> items) {
  const Change change = owed_.sent(items);
  publish_position();
  return change;
}

void Follower::end_change(Change change) {
  owed_.answered(change);
  publish_position();
}

void Follower::remove_later(std::span<const core::Item> items) {
  owed_.add(items);
  send_owed();
}

/// The request has no deadline, so it fails only when the attachment ends. The next attachment then
/// sends it again.
void Follower::send_owed() {
  if (!is_attached() || !owed_.has_unsent() || std::exchange(is_sending_owed_, true)) return;
  const std::vector<core::Item> items = owed_.take();
  const auto answered = [this, items, change = owed_.sent(items),
                         attachment = attachment_](const auto& answer) {
    owed_.answered(change);
    is_sending_owed_ = false;
    if (was_refused(attachment, messages::code_in(answer)))
      items.empty() ? owed_.add_reset() : owed_.add(items);
    send_owed();
    publish_position();
  };
  const pb::Context context = messages::addressed({}, identity_);
  if (items.empty()) {
    actor_.ask(member_->leader, make<pb::Reset>(context), answered);
  } else {
    actor_.ask(member_->leader, make<pb::Remove>(context, items), answered);
  }
}

void Follower::reset_alone(const pb::Context& context, Then<pb::NewEpoch> then) {
  history_.begin_epoch(member_->random_id());
  purge_.reset();
  local_.reset(context, history_.epoch, std::move(then));
  attach();
}

void Follower::follow(const pb::Sync& sync, const Reply<>& answer) {
  const core::cluster::History leaders = messages::from_message(sync.history());
  if (sync.attachment() != attachment_ || attachment_ == 0 || !history_.precedes(leaders)) {
    answer.fail(Status(Code::unreachable, "it is joining the cluster again"));
    return;
  }
  const core::cluster::History::Catchup catchup = history_.follow(leaders);
  if (!is_attached()) announcer_.emplace(local_.directory());
  has_attached_on_link_ = true;
  grace_until_ = core::Time::min();
  if (catchup.resets) {
    // No call of the new epoch may read at the old position. Storage forgets that by itself.
    reads_->position = listed_position_ = 0;
    purge_.reset();
    announcer_->forget();
    local_.reset(sync.context(), history_.epoch, nullptr);
  }
  if (catchup.purges || sync.must_purge()) {
    purge_.emplace();
    local_.begin_purge();
  }
  if (!catchup.removed.empty()) local_.remove(sync.context(), catchup.removed, nullptr);
  publish_position(catchup.removed);
  actor_.tick_soon();

  // This wait needs no time limit, since the leader's has one. It ends when the purge is over, and
  // the leader has acknowledged the changes or the attachment has ended.
  const auto is_applied = [this, attachment = attachment_, position = announcer_->position()] {
    return !purge_ && (attachment != attachment_ || announcer_->is_acknowledged(position));
  };
  wait(core::Time::max(), is_applied, [this, answer](bool /*is_ready*/) { make_durable(answer); });
  send_owed();
  announce();
}

/// Reservations go too, since the removals that this node has missed would have voided them.
void Follower::purge() {
  if (!purge_) return;
  std::vector<core::Item> items;
  const auto add = [&](const core::Item& item) { items.push_back(item); };
  if (!local_.directory().list(*purge_, core::batch_items, add, true)) purge_.reset();
  local_.remove({}, items, [this](pb::Removed&) { actor_.tick_soon(); });
  publish_position();
  announce();
}

void Follower::make_durable(const Reply<>& answer) {
  if (flushes_ == max_flushes) {
    answer.fail(Status(Code::file_io_error, "its disk does not answer"));
    return;
  }
  std::optional<core::disk::Mark> store_position;
  if (history_.store_position.count != 0) store_position = history_.store_position;
  ++flushes_;
  local_.make_durable(history_.mark(), store_position, [this, answer](pb::Flushed& flushed) {
    --flushes_;
    answer(messages::status_reply(flushed.shortfall().empty()
                                      ? messages::status_of(flushed)
                                      : Status(Code::incomplete, flushed.shortfall())));
  });
}

}  // namespace kvactor::actors
