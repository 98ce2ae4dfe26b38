#include <deque>
#include <list>
#include <map>
#include <set>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "core/pool/budget.hpp"
#include "core/pool/item_lists.hpp"
#include "core/pool/share.hpp"
#include "messages/steps.hpp"

namespace kvactor::actors {
namespace {

/// When a process dies, the kernel may close its sockets before the GPU's driver has ended its
/// queued copies. Those take milliseconds.
constexpr Duration gpu_copies_after_death = std::chrono::seconds(1);

/// Grants slots of this node's pool to neighbours without a pool, which fill them with one copy.
/// For a writer on another host, a link server takes that part.
///
///     AskSlots → reserve → a window of slots → SlotsFilled → commit → the next window ...
///
/// Slots that a writer has been told of are its own until it says that it has filled or returned
/// them, or its mapping of the pool is closed. No deadline and no lost link ends that, since a
/// frozen writer goes on copying when it wakes. Only its reservations expire, so that others can
/// write those blocks meanwhile.
class Grantor final : public Actor<messages::GrantorActor> {
 public:
  Grantor(caf::actor_config& config, MemberPointer member)
      : Actor(config, "grantor"),
        member_(std::move(member)),
        budget_(member_->memory->bytes().size()),
        credits_(budget_.grants_bytes(), budget_.grants_per_node_bytes()) {}

  void on(messages::GrantSlots& order, const Reply<pb::Granted>& answer) {
    pb::AskSlots& request = order.request;
    const Name name = name_in(request);
    if (request.items().empty() || writes_.contains(name))
      return answer.fail(messages::malformed());
    const bool is_from_link_server = request.context().address().link() == 0;
    const bool is_from_neighbour = messages::sender_of(request).host() == member_->profile.host &&
                                   mappings_.contains(request.mapping());
    if (!is_from_link_server && !is_from_neighbour) return answer.fail(Code::unreachable);
    const auto write = writes_[name] = std::make_shared<Write>(Write{name, std::move(order.cache)});
    write->unwritten = messages::unpack<core::Item>(request.items());
    write->expiry = core::deadline_after(now(), Duration(request.expiry_ns()));
    begin_step(*write, request.context(), answer);
    request.clear_items();
    write->terms = std::move(request);
    admit(write);
  }

  void on(const pb::SlotsFilled& request, const Reply<pb::Granted>& answer) {
    const auto found = writes_.find(name_in(request));
    if (found == writes_.end() || !found->second->is_filling())
      return answer.fail(Code::unreachable);
    begin_step(*found->second, request.context(), answer);
    commit(found->second);
  }

  pb::Done on(const pb::ReturnSlots& request) {
    if (const auto found = writes_.find(name_in(request)); found != writes_.end()) {
      end(WritePointer(found->second), core::explained(Code::cancelled));
    }
    return {};
  }

  void on(messages::MappingChanged notice) {
    if (notice.is_open) return (void)mappings_.insert(notice.mapping);
    mappings_.erase(notice.mapping);
    for (const auto& [name, write] : std::map(writes_)) {
      if (write->terms.mapping() != notice.mapping) continue;
      if (write->is_filling() && write->terms.uses_gpu()) {
        quarantine_.emplace_back(now() + gpu_copies_after_death, std::move(write->slots));
        tick_at(quarantine_.back().first);
      }
      end(write, core::explained(Code::unreachable));
    }
  }

  void on(messages::Recall order) {
    for (const auto& [name, write] : std::map(writes_)) {
      if (order.node && name.first != *order.node) continue;
      write->is_filling() ? close_session(*write) : end(write, core::explained(Code::unreachable));
    }
  }

  void on(messages::Tick) {
    while (!quarantine_.empty() && quarantine_.front().first <= now()) quarantine_.pop_front();
    grant_waiting();
  }

 private:
  /// The writer, and its number for the write.
  using Name = std::pair<core::cluster::NodeId, std::uint64_t>;

  struct Write {
    /// Whether the writer has slots. Otherwise it is waiting for an answer.
    [[nodiscard]] bool is_filling() const { return slots && !answer; }

    Name name;
    messages::CachePointer cache;
    /// The first request, without its items.
    pb::AskSlots terms{};
    core::Time expiry{};
    /// The session that this node has opened for a save, or 0.
    core::WriteId own_session = 0;
    /// The leading `window_items` of these have slots.
    std::vector<core::Item> unwritten{};
    std::size_t window_items = 0;
    /// The items of its earlier windows.
    std::uint64_t filled_items = 0;
    std::shared_ptr<PoolLease> slots{};
    core::Share::Reservation credit{};
    bool has_ended = false;

    // The request that is being answered.
    std::optional<Reply<pb::Granted>> answer{};
    pb::Context context{};
    core::Time deadline{};
    std::vector<Code> codes{};
  };
  using WritePointer = std::shared_ptr<Write>;

  /// If this actor ends before its node does, nobody could tell when the slots are free. So those
  /// that writers have are never released.
  void on_exit() override {
    for (const auto& [name, write] : writes_) {
      if (write->is_filling()) write->slots->detach();
      // The handlers of unanswered requests may keep a write for longer than `credits_` lasts.
      write->credit = {};
    }
    for (const auto& [until, slots] : quarantine_) slots->detach();
    writes_.clear();
    waiting_.clear();
    quarantine_.clear();
  }

  template <class Request>
  static Name name_in(const Request& request) {
    return {messages::sender_of(request).node(), request.write()};
  }

  void begin_step(Write& write, const pb::Context& context, const Reply<pb::Granted>& answer) {
    write.answer = answer;
    write.context = context;
    write.context.clear_address();
    write.deadline = core::deadline_after(now(), messages::remaining(context));
    write.codes.clear();
  }

  pb::Context context_of(const Write& write) {
    pb::Context context = write.context;
    context.set_remaining_ns(std::max<std::int64_t>((write.deadline - now()).count(), 1));
    return context;
  }

  bool goes_on(const WritePointer& write, const Status& status) {
    if (!status) end(write, status);
    return !write->has_ended;
  }

  /// By way of the actor that applies removals, so that the write overtakes none.
  void admit(const WritePointer& write) {
    pb::Admit admit;
    admit.set_epoch(write->terms.epoch());
    ask(write->cache->meta_lookup, std::move(admit), [this, write](pb::Done& admitted) {
      if (!goes_on(write, messages::status_of(admitted))) return;
      if (write->terms.session() == 0) return reserve(write);
      write->codes.assign(write->unwritten.size(), Code::ok);
      next_window(write);
    });
  }

  void reserve(const WritePointer& write) {
    auto begin = messages::make<pb::Begin>(context_of(*write), write->unwritten);
    begin.set_write(write->own_session = member_->fresh_id());
    begin.set_epoch(write->terms.epoch());
    begin.mutable_open()->set_expiry_ns((write->expiry - now()).count());
    ask(write->cache->session, std::move(begin), [this, write](pb::Codes& reserved) {
      if (!goes_on(write, messages::status_of(reserved))) return;
      write->codes = messages::codes_of(reserved);
      std::vector<core::Item> wanted;
      for (std::size_t i = 0; i < write->codes.size(); ++i) {
        if (write->codes[i] == Code::ok) wanted.push_back(write->unwritten[i]);
      }
      write->unwritten = std::move(wanted);
      next_window(write);
    });
  }

  void next_window(const WritePointer& write) {
    if (write->unwritten.empty()) return end(write, {});
    waiting_.push_back(write);
    grant_waiting();
    if (!write->slots && !write->terms.may_wait()) end(write, core::explained(Code::overloaded));
  }

  /// Oldest first, but a writer that is out of credit holds up no other.
  void grant_waiting() {
    std::set<core::cluster::NodeId> out_of_credit;
    std::erase_if(waiting_, [&](const WritePointer& write) {
      if (write->has_ended) return true;
      const core::cluster::NodeId writer = write->name.first;
      if (out_of_credit.contains(writer)) return false;
      const std::vector<std::uint64_t>& parts = write->cache->part_bytes;
      const auto window =
          std::span(write->unwritten)
              .first(core::leading_items(write->unwritten, parts,
                                         budget_.grant_window_bytes(credits_.used_bytes())));
      const std::uint64_t size_bytes = core::bytes_of(window, parts);
      // A writer that has no slots never waits for the others, which may all be frozen.
      if (credits_.used_by(writer) != 0 && !credits_.has_room(size_bytes, writer)) {
        out_of_credit.insert(writer);
        return false;
      }
      write->credit = credits_.reserve(size_bytes, writer);
      allocate(write, window);
      return true;
    });
  }

  void allocate(const WritePointer& write, std::span<const core::Item> window) {
    write->slots = member_->new_pool_lease();
    messages::Allocate request{context_of(*write),
                               {write->slots->id(),
                                write->cache->id,
                                write->terms.claimant(),
                                write->terms.session() != 0,
                                {window.begin(), window.end()}},
                               write->terms.may_wait()};
    request.demand.filled_items = write->filled_items;
    if (write->terms.has_numa_node()) request.demand.numa_node = write->terms.numa_node();
    auto span = messages::open_span(*member_->counters, messages::step_of<messages::Allocate>(),
                                    request.context);
    const auto hand_out = [this, write](messages::Leased& leased) {
      if (!goes_on(write, leased.code == Code::ok ? Status() : core::explained(leased.code)))
        return;
      auto granted = messages::codes_reply<pb::Granted>(write->codes);
      granted.set_item_count(
          static_cast<std::uint32_t>(write->window_items = leased.grant.items.size()));
      *granted.mutable_slot_addresses() = messages::to_message(
          core::cluster::SlotAddresses::of(leased.grant, member_->memory->bytes()));
      granted.set_lease(write->slots->id());
      (*std::exchange(write->answer, std::nullopt))(std::move(granted));
    };
    ask(member_->storage, std::move(request), hand_out, std::move(span));
  }

  /// The session publishes the window, or keeps it until the writer's own session is finished.
  void commit(const WritePointer& write) {
    const pb::AskSlots& terms = write->terms;
    if (terms.session() == 0 && write->own_session == 0) {
      return end(WritePointer(write), core::explained(Code::unreachable));
    }
    const auto window = std::span(write->unwritten).first(write->window_items);
    auto filled = messages::make<pb::Filled>(context_of(*write), window);
    filled.set_write(terms.session() != 0 ? terms.session() : write->own_session);
    filled.set_keep(terms.session() != 0);
    filled.set_root(terms.root());
    filled.set_epoch(terms.epoch());
    filled.set_expiry_ns((write->expiry - now()).count());
    filled.set_lease(std::exchange(write->slots, nullptr)->detach());
    write->filled_items += window.size();
    write->unwritten.erase(write->unwritten.begin(), write->unwritten.begin() + std::ssize(window));
    ask(write->cache->session, std::move(filled), [this, write](pb::Codes& committed) {
      write->codes = messages::codes_of(committed);
      // A chain is of no use past a gap, so a save stops at the first block that finds no room.
      const bool is_full = std::ranges::count(write->codes, Code::no_space) != 0;
      if (!goes_on(write,
                   is_full ? core::explained(Code::no_space) : messages::status_of(committed)))
        return;
      write->credit = {};
      next_window(write);
      if (!waiting_.empty()) tick_soon();
    });
  }

  static void close_session(Write& write) {
    if (write.own_session == 0) return;
    tell(write.cache->session, messages::abort_of(std::exchange(write.own_session, 0)));
  }

  /// Requires that the writer does not touch the write's slots, and never will.
  void end(const WritePointer& write, const Status& status) {
    if (std::exchange(write->has_ended, true)) return;
    close_session(*write);
    write->slots = nullptr;
    write->credit = {};
    if (write->answer) {
      auto last = messages::status_reply<pb::Granted>(status);
      last.set_codes(messages::pack(write->codes));
      (*std::exchange(write->answer, std::nullopt))(std::move(last));
    }
    writes_.erase(write->name);
    if (!waiting_.empty()) tick_soon();
  }

  const MemberPointer member_;
  const core::Budget budget_;
  core::Share credits_;
  std::set<std::uint64_t> mappings_;
  std::map<Name, WritePointer> writes_;
  /// The writes whose next window waits for their writer's credit.
  std::list<WritePointer> waiting_;
  /// The slots of dead writers with GPUs, and when they are free.
  std::deque<std::pair<core::Time, std::shared_ptr<PoolLease>>> quarantine_;
};

}  // namespace

messages::GrantorActor spawn_grantor(caf::actor_system& system, MemberPointer member) {
  return spawn<Grantor>(system, Placement::scheduler, std::move(member));
}

}  // namespace kvactor::actors
