#include "actors/cluster/holder_read.hpp"
#include "actors/links/links.hpp"
#include "core/pool/budget.hpp"
#include "core/pool/item_lists.hpp"

namespace kvactor::actors {
namespace {

/// A window that needs no slots here. A longer one would only keep more pinned at the holder.
constexpr std::uint64_t direct_window_bytes = 8_MiB;
constexpr std::size_t max_uncopied_pieces = 4;

/// If the caller's buffers are in CPU memory, the link copies straight into them. Bytes come into
/// slots of this node only where they have to: to stay as a copy, or to be read by a GPU.
class LinkRead final : public HolderRead {
 public:
  LinkRead(Setup setup, LinkTerms terms) : HolderRead(std::move(setup)), terms_(std::move(terms)) {
    lease_.emplace(member().links, holder(), member().fresh_id());
    traced_step(member().links, lease_->request(core::Direction::load),
                [this](messages::TakenLink& taken) {
                  if (taken.code != Code::ok) return end({Code::unreachable, taken.cause}, true);
                  link_ = std::move(taken.link);
                  send_request();
                });
  }

 private:
  template <class Receiver, class Request, class Then>
  void traced_step(const Receiver& receiver, Request message, Then then) {
    core::Counters& counters = *member().counters;
    core::SpanPointer span;
    if (counters.spans->is_on()) {
      span =
          messages::open_span(counters, messages::step_of<Request>(), request().owner->context());
    }
    step(receiver, std::move(message), std::move(then), std::move(span));
  }

  [[nodiscard]] bool wants_slots() const { return !terms_.buffers || terms_.copies != 0; }

  void send_request() {
    pb::Frame frame;
    pb::Read& read = *frame.mutable_read() = messages::make<pb::Read>(to_holder(), items());
    *read.mutable_position() = terms_.position;
    set_store_time(read);
    read.set_window_bytes(wants_slots()
                              ? core::Budget(member().memory->bytes().size()).link_window_bytes()
                              : direct_window_bytes);
    read.set_wants_origins(terms_.copies != 0);
    lease_->set_idle(false);
    tell(link_, messages::Say{std::move(frame)});
    hear();
    request().owner->awaits_link([link = link_](std::shared_ptr<void> token) {
      tell(link, messages::LookAtStream{std::move(token)});
    });
  }

  void hear() {
    traced_step(link_, messages::Hear{}, [this](const messages::Heard& heard) {
      if (heard.code != Code::ok) return end({heard.code, heard.cause}, false);
      if (!heard.frame.has_window()) return end(messages::malformed(), false);
      take_window(heard.frame.window());
    });
  }

  void take_window(const pb::Window& window) {
    const std::size_t count = window.codes().size() / sizeof(Code);
    if (const Status status = messages::status_of(window); !status) return end(status, count == 0);
    if (count == 0 || count > unheard_.size()) return end(messages::malformed(), false);
    coming_ = sort_out(unheard_, window);
    unheard_ = unheard_.subspan(count);
    origins_ = messages::unpack<core::Origin>(window.origins());
    origins_.resize(terms_.copies == 0 ? 0 : coming_.size());
    go_on();
  }

  void go_on() {
    if (coming_.empty()) return unheard_.empty() ? end({}, true) : hear();
    if (!wants_slots()) return fill({}, nullptr);
    is_paused_ = uncopied_pieces_ >= max_uncopied_pieces;
    if (!is_paused_) allocate();
  }

  /// The slots count against the share of write sessions, so that a sender that stalls leaves saves
  /// theirs. A load waits for none that it can do without.
  void allocate() {
    const std::shared_ptr<PoolLease> lease = member().new_pool_lease();
    const bool may_wait = !terms_.buffers && (request().may_wait || uncopied_pieces_ != 0);
    traced_step(
        member().storage,
        messages::Allocate{
            request().owner->context(),
            {lease->id(), cluster().cache->id, lease->id(), true, coming_, {}, core::Role::copy},
            may_wait},
        [this, lease](messages::Leased& leased) {
          if (leased.code == Code::ok) return fill(std::move(leased.grant), lease);
          terms_.buffers ? fill({}, nullptr) : end(core::explained(leased.code), false);
        });
  }

  void fill(core::Grant slots, const std::shared_ptr<PoolLease>& lease) {
    const auto payload = std::make_shared<core::link::Payload>(
        core::link::Payload{terms_.buffers ? coming_ : slots.items, cluster().cache->part_bytes,
                            std::move(slots), lease, terms_.buffers});
    if (lease && terms_.copies != 0) {
      const auto first = origins_.end() - std::ssize(coming_);
      tell(member().storage,
           messages::KeepOrigins{lease->id(), {first, first + std::ssize(payload->slots.items)}});
    }
    traced_step(link_, messages::Fill{payload, payload->items.size() == coming_.size()},
                [this, payload, lease](const pb::Done& received) {
                  if (const Status status = messages::status_of(received); !status)
                    return end(status, false);
                  coming_.erase(coming_.begin(), coming_.begin() + std::ssize(payload->items));
                  filled(payload, lease);
                  go_on();
                });
  }

  void filled(const core::link::PayloadPointer& payload, const std::shared_ptr<PoolLease>& lease) {
    if (payload->failure != Code::ok)
      return fail(payload->items, core::explained(payload->failure));
    const auto conclude = [this, payload, lease] {
      if (lease && terms_.copies != 0) keep_copy(*payload, *lease);
      conclude_unless_removed(payload->items);
    };
    if (terms_.buffers) {
      if (!request().is_move) {
        member().counters->loaded_bytes.add(core::bytes_of(payload->items, payload->part_bytes));
      }
      listener().skip_copy(payload->items);
      return conclude();
    }
    ++uncopied_pieces_;
    listener().offer({payload->slots, lease}, [this, conclude] {
      conclude();
      --uncopied_pieces_;
      if (is_paused_) go_on();
    });
  }

  /// As in a load from this node's pool, a part that was removed on the way is voided.
  void conclude_unless_removed(const std::vector<core::Item>& arrived) {
    if (terms_.digest != 0 && cluster().cache->neighbour_reads->position == terms_.digest) {
      return listener().conclude(arrived, {}, holder().id);
    }
    auto permit = messages::make<pb::Permit>({}, arrived);
    permit.set_epoch(request().epoch);
    *permit.mutable_since() = terms_.position;
    step(cluster().cache->meta_lookup, std::move(permit),
         [this, arrived](const pb::Permitted& answer) {
           std::vector<Code> codes = messages::codes_of(answer);
           codes.resize(arrived.size(), messages::code_in(answer));
           conclude_each(arrived, codes);
         });
  }

  void keep_copy(core::link::Payload& payload, PoolLease& lease) {
    if (payload.has_new_checksums) {
      tell(member().storage, messages::KeepChecksums{lease.id(), std::move(payload.checksums)});
    }
    // With no time in its context, so that it does not wait for the leader.
    auto filled = messages::make<pb::Filled>({}, payload.slots.items);
    filled.set_write(terms_.copies);
    filled.set_lease(lease.detach());
    step(cluster().cache->session, std::move(filled), [](pb::Codes&) {});
  }

  void end(const Status& status, bool is_link_idle) {
    lease_->set_idle(is_link_idle);
    lease_.reset();
    link_ = nullptr;
    if (status) return;
    fail(coming_, status);
    fail(unheard_, status);
  }

  const LinkTerms terms_;
  std::optional<LinkLease> lease_;
  messages::LinkActor link_;
  /// The items that no window has had yet.
  std::span<const core::Item> unheard_ = items();
  /// The items of the current window whose bytes have yet to be received.
  std::vector<core::Item> coming_;
  /// If copies are kept: for each item that the current window has brought or will bring.
  std::vector<core::Origin> origins_;
  std::size_t uncopied_pieces_ = 0;
  bool is_paused_ = false;
};

}  // namespace

std::unique_ptr<HolderRead> read_over_link(HolderRead::Setup setup, LinkTerms terms) {
  return std::make_unique<LinkRead>(std::move(setup), std::move(terms));
}

}  // namespace kvactor::actors
