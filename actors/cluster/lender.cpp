#include <list>
#include <map>
#include <set>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "core/model/tally.hpp"
#include "core/pool/budget.hpp"
#include "core/pool/item_lists.hpp"
#include "core/pool/share.hpp"
#include "messages/steps.hpp"

namespace kvactor::actors {
namespace {

using core::cluster::NodeId;
using messages::Leased;

/// Keeps blocks pinned for other nodes, within their credits.
///
/// A neighbour's loan ends with its return, with its borrower, or soon after its deadline. A reader
/// that goes on past that finds the generations changed. A loan to a link server ends only when
/// that says so.
///
/// A neighbour's GPU uses a layer before anyone can check the generations, so it asks for a firm
/// loan. That ends only with its return, or when the neighbour's mapping of the pool is closed.
class Lender final : public Actor<messages::LenderActor> {
 public:
  Lender(caf::actor_config& config, MemberPointer member)
      : Actor(config, "lender"),
        member_(std::move(member)),
        budget_(member_->memory->bytes().size()),
        credits_(budget_.loans_bytes(), budget_.loans_per_node_bytes()),
        firm_share_(budget_.firm_loans_bytes()),
        store_share_(budget_.store_loans_bytes()) {}

  void on(messages::Borrow& order, const Reply<pb::Lent>& answer) {
    lend(std::move(order), answer);
  }

  void on(messages::EndLinkLoan& notice) {
    const auto found = loans_.find({notice.node, notice.loan});
    if (found == loans_.end()) return;
    const LoanPointer loan = found->second;
    if (notice.payload && notice.payload->has_new_checksums) keep_checksums(*loan, *notice.payload);
    end(loan, Code::cancelled);
  }

  void on(const pb::Return& request, const Reply<pb::Codes>& answer) { take_back(request, answer); }
  void on(messages::Recall order) { recall(order.node); }
  void on(messages::Tick) {
    expire();
    admit_to_store();
  }

  void on(messages::MappingChanged notice) {
    if (notice.is_open) return (void)mappings_.insert(notice.mapping);
    mappings_.erase(notice.mapping);
    for (const auto& [name, loan] : std::map(loans_)) {
      if (loan->firm_credit && loan->request.mapping() == notice.mapping)
        end(loan, Code::unreachable);
    }
  }

 private:
  /// The borrower and its number for the loan.
  using Name = std::pair<NodeId, std::uint64_t>;

  struct Loan {
    Name name;
    messages::CachePointer cache;
    /// Names its expiry.
    std::uint64_t id = 0;
    core::Time expiry;
    core::Share::Reservation credit{};
    /// Set while the loan is firm.
    std::optional<core::Share::Reservation> firm_credit{};

    // Until it is answered.
    pb::Lend request{};
    std::optional<Reply<pb::Lent>> answer{};
    std::vector<core::Item> asked{};
    /// These three are for a loan from the store. The last says how each item's reading has ended.
    core::Time store_deadline{};
    core::Share::Reservation store_credit{};
    std::vector<Code> restored{};
    std::shared_ptr<PoolLease> fetch{};
    /// The items that come from the disk, and the codes of those that have come so far.
    std::vector<core::Item> fetching{};
    std::vector<Code> fetched{};

    /// A grant for each lease, apart from one that is still being asked for.
    std::vector<std::shared_ptr<PoolLease>> leases{};
    std::vector<core::Grant> grants{};
    core::Grant whole{};
    /// These two are set for a link server's loan.
    core::link::PayloadPointer payload{};
    pb::Position position{};
    /// For each grant, the checksums and the origins of its items.
    std::vector<std::vector<core::Checksums>> checksums{};
    std::vector<std::vector<core::Origin>> origins{};
    bool has_ended = false;
    /// Owed to the borrower once it has returned the loan.
    std::optional<Reply<pb::Codes>> receipt{};
  };
  using LoanPointer = std::shared_ptr<Loan>;

  void on_exit() override {
    for (const auto& [name, loan] : loans_) {
      // Nobody could tell any more when a firm loan or a link's ends, so its blocks stay pinned.
      if (loan->firm_credit || loan->payload) {
        for (const auto& lease : loan->leases) lease->detach();
      }
      // The handlers of unanswered requests may keep a loan for longer than the shares last.
      loan->credit = {};
      loan->store_credit = {};
      loan->firm_credit.reset();
    }
    waiting_for_store_.clear();
    waiting_.clear();
    loans_.clear();
    expiring_.clear();
  }

  template <class Request>
  static Name name_in(const Request& request) {
    return {messages::sender_of(request).node(), request.loan()};
  }

  /// Calls `visit` for each item: with its lease, its index in that, and its index in the whole.
  static void for_each_leased(
      const Loan& loan, absl::FunctionRef<void(std::size_t, std::size_t, std::size_t)> visit) {
    for (std::size_t lease = 0; lease < loan.grants.size(); ++lease) {
      const std::vector<core::Item>& items = loan.grants[lease].items;
      for (std::size_t i = 0; i < items.size(); ++i) {
        visit(lease, i, core::index_of(loan.whole.items, items[i]));
      }
    }
  }

  // ---- Lending

  void lend(messages::Borrow order, const Reply<pb::Lent>& answer) {
    const auto items = messages::items_of(order.request);
    const Name name = name_in(order.request);
    if (items.empty() || loans_.contains(name)) return answer.fail(messages::malformed());
    const core::Time deadline =
        core::deadline_after(now(), messages::remaining(order.request.context()));
    const LoanPointer loan = std::make_shared<Loan>(Loan{
        name, order.cache, member_->fresh_id(), core::deadline_after(deadline, member_->timeout)});
    loans_[name] = loan;
    loan->payload = std::move(order.payload);
    loan->position = std::move(order.position);
    if (!loan->payload) {
      expiring_[loan->id] = loan;
      expiries_.add(loan->id, loan->expiry);
      arm(expiries_);
    }
    // Blocks from the store must not evict each other before they are pinned.
    const bool is_from_store = order.request.has_store_time_ns() && member_->store;
    const core::store::ReadLimits limits{
        0, budget_.one_loan_bytes(),
        is_from_store ? member_->store.limits.window_blocks : SIZE_MAX};
    const auto leading = items.first(limits.window_of(items, order.cache->part_bytes));
    loan->asked.assign(leading.begin(), leading.end());
    loan->request = std::move(order.request);
    loan->answer = answer;
    if (is_from_store) return wait_for_store(loan);
    waiting_.push_back(loan);
    admit();
  }

  // ---- Loans from the store, which take no credit from others while they wait for it

  void wait_for_store(const LoanPointer& loan) {
    const Duration time(std::max<std::int64_t>(loan->request.store_time_ns(), 0));
    loan->store_deadline = std::min(core::deadline_after(now(), time), loan->expiry);
    waiting_for_store_.push_back(loan);
    admit_to_store();
  }

  /// A loan whose time is over goes on without room, and the store then reads nothing for it.
  void admit_to_store() {
    std::erase_if(waiting_for_store_, [this](const LoanPointer& loan) {
      if (loan->has_ended) return true;
      const std::uint64_t bytes = core::bytes_of(loan->asked, loan->cache->part_bytes);
      if (now() < loan->store_deadline) {
        if (!store_share_.has_room(bytes)) {
          tick_by(loan->store_deadline);
          return false;
        }
        loan->store_credit = store_share_.reserve(bytes);
      }
      restore(loan);
      return true;
    });
  }

  void restore(const LoanPointer& loan) {
    ask(member_->store.actor,
        messages::Restore{loan->request.context(), loan->cache->id, loan->request.epoch(),
                          loan->asked, loan->store_deadline},
        [this, loan](const pb::Codes& restored) {
          loan->restored = messages::codes_of(restored);
          waiting_.push_back(loan);
          admit();
        });
  }

  // ---- Pinning

  /// Oldest first, but a node that is out of credit holds up no other.
  void admit() {
    std::erase_if(waiting_, [this](const LoanPointer& loan) {
      if (loan->has_ended) return true;
      const std::uint64_t bytes = core::bytes_of(loan->asked, loan->cache->part_bytes);
      if (!credits_.has_room(bytes, loan->name.first)) return false;
      loan->credit = credits_.reserve(bytes, loan->name.first);
      // By way of the actor that applies removals, so that it overtakes none.
      pb::Admit admit;
      admit.set_epoch(loan->request.epoch());
      if (loan->payload) {
        *admit.mutable_position() = loan->position;
        *admit.mutable_context() = loan->request.context();
      }
      ask(loan->cache->meta_lookup, std::move(admit), [this, loan](pb::Done& admitted) {
        if (goes_on(loan, messages::status_of(admitted).code())) pin(loan);
      });
      return true;
    });
  }

  bool goes_on(const LoanPointer& loan, Code code) {
    if (code != Code::ok) end(loan, code);
    return !loan->has_ended;
  }

  template <class Request, class Then>
  void ask_storage(Request request, Then then) {
    auto span =
        messages::open_span(*member_->counters, messages::step_of<Request>(), request.context);
    ask(member_->storage, std::move(request), std::move(then), std::move(span));
  }

  void pin(const LoanPointer& loan) {
    loan->leases = {member_->new_pool_lease()};
    ask_storage(messages::Pin{loan->request.context(), loan->leases.front()->id(), loan->cache->id,
                              loan->request.epoch(), loan->asked, loan->payload != nullptr},
                [this, loan](Leased& leased) {
                  if (!goes_on(loan, leased.code)) return;
                  loan->grants.push_back(std::move(leased.grant));
                  loan->checksums.push_back(std::move(leased.checksums));
                  loan->origins.push_back(std::move(leased.origins));
                  fetch(loan);
                });
  }

  /// What is on this node's disk comes into its pool first.
  void fetch(const LoanPointer& loan) {
    std::vector<core::Item> rest;
    std::ranges::set_difference(loan->asked, loan->grants.front().items, std::back_inserter(rest),
                                {}, core::position, core::position);
    if (rest.empty()) return hand_out(*loan);
    loan->fetch = member_->new_pool_lease();
    ask_storage(messages::Fetch{loan->request.context(), loan->fetch->id(), loan->cache->id,
                                loan->request.epoch(), std::move(rest)},
                [this, loan](messages::Fetching& fetching) {
                  if (!goes_on(loan, fetching.code)) return;
                  loan->fetching = std::move(fetching.items);
                  collect(loan);
                });
  }

  void collect(const LoanPointer& loan) {
    if (loan->fetched.size() == loan->fetching.size()) return hand_out(*loan);
    loan->leases.push_back(member_->new_pool_lease());
    ask_storage(messages::Collect{loan->request.context(), loan->fetch->id(),
                                  loan->leases.back()->id(), loan->payload != nullptr},
                [this, loan](Leased& leased) {
                  if (!goes_on(loan, leased.code)) return;
                  loan->grants.push_back(std::move(leased.grant));
                  loan->checksums.push_back(std::move(leased.checksums));
                  loan->origins.push_back(std::move(leased.origins));
                  loan->fetched.insert(loan->fetched.end(), leased.fetched.begin(),
                                       leased.fetched.end());
                  collect(loan);
                });
  }

  void hand_out(Loan& loan) {
    // A fetch ends by itself with its last delivery.
    if (loan.fetch) loan.fetch->detach();
    loan.whole = core::merged(loan.grants);
    std::vector<Code> codes(loan.asked.size(), Code::miss);
    for (std::size_t i = 0; i < loan.restored.size(); ++i) {
      if (loan.restored[i] == Code::checksum_mismatch) codes[i] = Code::checksum_mismatch;
    }
    for (std::size_t i = 0; i < loan.fetched.size(); ++i) {
      const Code code = loan.fetched[i];
      const bool is_disk_fault = code == Code::checksum_mismatch || code == Code::file_io_error;
      if (is_disk_fault) codes[core::index_of(loan.asked, loan.fetching[i])] = code;
    }
    for (const core::Item& item : loan.whole.items) {
      codes[core::index_of(loan.asked, item)] = Code::ok;
    }
    auto lent = messages::codes_reply<pb::Lent>(codes);
    for (const core::Item& item : loan.fetching) {
      lent.mutable_from_disk()->resize(codes.size());
      (*lent.mutable_from_disk())[core::index_of(loan.asked, item)] = 1;
    }
    if (loan.payload) {
      *loan.payload = {loan.whole.items, loan.cache->part_bytes, loan.whole};
      loan.payload->checksums.resize(loan.whole.items.size());
      loan.payload->origins.resize(loan.whole.items.size());
      for_each_leased(loan, [&](std::size_t lease, std::size_t i, std::size_t in_whole) {
        loan.payload->checksums[in_whole] = std::move(loan.checksums[lease][i]);
        loan.payload->origins[in_whole] = loan.origins[lease][i];
      });
    } else if (messages::sender_of(loan.request).host() == member_->profile.host) {
      *lent.mutable_slot_addresses() = messages::to_message(
          core::cluster::SlotAddresses::of(loan.whole, member_->memory->bytes()));
      const std::uint64_t size_bytes = loan.credit.size_bytes();
      if (mappings_.contains(loan.request.mapping()) && firm_share_.has_room(size_bytes)) {
        loan.firm_credit = firm_share_.reserve(size_bytes);
        lent.set_is_firm(true);
      }
    }
    (*std::exchange(loan.answer, std::nullopt))(std::move(lent));
  }

  // ---- Ending

  /// A part's checksums are computed when it is first sent, and never again.
  void keep_checksums(Loan& loan, core::link::Payload& payload) const {
    for_each_leased(loan, [&](std::size_t lease, std::size_t i, std::size_t in_whole) {
      loan.checksums[lease][i] = std::move(payload.checksums[in_whole]);
    });
    for (std::size_t lease = 0; lease < loan.grants.size(); ++lease) {
      tell(member_->storage,
           messages::KeepChecksums{loan.leases[lease]->id(), std::move(loan.checksums[lease])});
    }
  }

  void take_back(const pb::Return& request, const Reply<pb::Codes>& answer) {
    const auto found = loans_.find(name_in(request));
    const LoanPointer loan =
        found == loans_.end() || found->second->payload ? nullptr : found->second;
    if (!loan || loan->answer) {
      if (loan) end(loan, Code::cancelled);
      return request.may_have_ended() ? answer({}) : answer.fail(Code::unreachable);
    }
    loan->receipt = answer;
    end(loan, Code::ok);
  }

  void recall(std::optional<NodeId> node) {
    for (const auto& [name, loan] : std::map(loans_)) {
      if (!node || name.first == *node) call_in(loan);
    }
  }

  void expire() {
    for (const std::uint64_t id : expiries_.take_due(now())) {
      if (const auto found = expiring_.find(id); found != expiring_.end()) {
        call_in(LoanPointer(found->second));
      }
    }
    arm(expiries_);
  }

  void call_in(const LoanPointer& loan) {
    if (!loan->firm_credit && !loan->payload) end(loan, Code::unreachable);
  }

  /// Unless `code` is ok, whoever waits for the loan gets that now.
  void end(const LoanPointer& loan, Code code) {
    if (code != Code::ok && loan->answer) std::exchange(loan->answer, std::nullopt)->fail(code);
    if (std::exchange(loan->has_ended, true)) return;
    loans_.erase(loan->name);
    expiring_.erase(loan->id);
    expiries_.erase(loan->id, loan->expiry);
    loan->fetch = nullptr;
    loan->receipt ? release_and_report(loan) : loan->leases.clear();
    loan->credit = {};
    loan->store_credit = {};
    loan->firm_credit.reset();
    admit_to_store();
    admit();
  }

  /// The borrower hears which parts were removed while it had them.
  void release_and_report(const LoanPointer& loan) {
    const auto codes = std::make_shared<std::vector<Code>>(loan->whole.items.size(), Code::ok);
    for (std::size_t lease = 0; lease < loan->leases.size(); ++lease) {
      ask(member_->storage, messages::release_of(loan->leases[lease]->detach()),
          [loan, lease, codes](pb::Codes& answer) {
            const std::vector<Code> released = messages::codes_of(answer);
            for (std::size_t i = 0; i < released.size(); ++i) {
              (*codes)[core::index_of(loan->whole.items, loan->grants[lease].items[i])] =
                  released[i];
            }
            if (lease + 1 == loan->leases.size()) (*loan->receipt)(messages::codes_reply(*codes));
          });
    }
  }

  const MemberPointer member_;
  const core::Budget budget_;
  core::Share credits_;
  core::Share firm_share_;
  core::Share store_share_;
  /// The open mappings of the pool by neighbours.
  std::set<std::uint64_t> mappings_;
  std::map<Name, LoanPointer> loans_;
  /// The neighbours' loans, by the ids of their expiries.
  std::map<std::uint64_t, LoanPointer> expiring_;
  std::list<LoanPointer> waiting_for_store_;
  std::list<LoanPointer> waiting_;
  core::Deadlines expiries_;
};

}  // namespace

messages::LenderActor spawn_lender(caf::actor_system& system, MemberPointer member) {
  return spawn<Lender>(system, Placement::scheduler, std::move(member));
}

}  // namespace kvactor::actors
