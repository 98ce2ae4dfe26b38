#include <list>
#include <map>
#include <set>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "core/cluster/parcels.hpp"
#include "core/model/tally.hpp"
#include "core/pool/budget.hpp"
#include "core/pool/share.hpp"
#include "messages/steps.hpp"

namespace kvactor::actors {
namespace {

using core::cluster::NodeId;
using messages::Leased;

/// Keeps blocks pinned for other nodes, within their credits, and has them sent on request.
///
/// A loan ends with its return, with its borrower, or soon after its deadline. A reader that goes
/// on past that finds the generations changed.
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
        firm_share_(budget_.firm_loans_bytes()) {}

  void on(messages::Borrow& order, const Reply<pb::Lent>& answer) {
    lend(std::move(order), answer);
  }

  void on(messages::Consign& order) {
    Loan& loan = *open({0, order.loan}, std::move(order.cache), order.deadline);
    loan.leases = {std::move(order.lease)};
    loan.whole = std::move(order.grant);
  }

  void on(const pb::Ship& request, const Reply<>& answer) { ship(request, answer); }
  void on(const pb::Return& request, const Reply<pb::Codes>& answer) { take_back(request, answer); }
  void on(messages::Recall order) { recall(order.node); }
  void on(messages::Tick) { expire(); }

  void on(messages::MappingChanged notice) {
    if (notice.is_open) return (void)mappings_.insert(notice.mapping);
    mappings_.erase(notice.mapping);
    for (const auto& [id, loan] : std::map(by_id_)) {
      if (loan->firm_credit && loan->request.mapping() == notice.mapping)
        end(loan, Code::unreachable);
    }
  }

 private:
  /// The borrower and its number for the loan. A consignment is for whoever asks, which is node 0.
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
    std::shared_ptr<PoolLease> fetch{};
    /// The items that come from the disk, and the codes of those that have come so far.
    std::vector<core::Item> fetching{};
    std::vector<Code> fetched{};

    /// A grant for each lease, apart from one that is still being asked for.
    std::vector<std::shared_ptr<PoolLease>> leases{};
    std::vector<core::Grant> grants{};
    core::Grant whole{};
    std::size_t sends = 0;
    std::string fabric_address{};
    bool has_ended = false;
    /// Owed to the borrower once it has returned the loan.
    std::optional<Reply<pb::Codes>> receipt{};
  };
  using LoanPointer = std::shared_ptr<Loan>;

  void on_exit() override {
    for (const auto& [id, loan] : by_id_) {
      // Nobody could tell any more when a firm loan ends, so its blocks stay pinned.
      if (loan->firm_credit) {
        for (const auto& lease : loan->leases) lease->detach();
      }
      // The handlers of unanswered requests may keep a loan for longer than the shares last.
      loan->credit = {};
      loan->firm_credit.reset();
    }
    waiting_.clear();
    by_name_.clear();
    by_id_.clear();
  }

  LoanPointer open(Name name, messages::CachePointer cache, core::Time deadline) {
    auto loan = std::make_shared<Loan>(
        Loan{name, std::move(cache), member_->fresh_id(), deadline + member_->timeout});
    by_name_[name] = by_id_[loan->id] = loan;
    expiries_.add(loan->id, loan->expiry);
    arm(expiries_);
    return loan;
  }

  template <class Request>
  LoanPointer find(const Request& request) {
    auto found = by_name_.find({messages::sender_of(request).node(), request.loan()});
    if (found == by_name_.end()) found = by_name_.find({0, request.loan()});
    return found == by_name_.end() ? nullptr : found->second;
  }

  // ---- Lending

  void lend(messages::Borrow order, const Reply<pb::Lent>& answer) {
    const auto items = messages::items_of(order.request);
    if (items.empty() || find(order.request)) return answer.fail(messages::malformed());
    const LoanPointer loan =
        open({messages::sender_of(order.request).node(), order.request.loan()}, order.cache,
             core::deadline_after(now(), messages::remaining(order.request.context())));
    const auto leading = items.first(core::cluster::leading_items(
        items, order.cache->part_bytes,
        std::min(order.request.limit_bytes(), budget_.one_loan_bytes())));
    loan->asked.assign(leading.begin(), leading.end());
    loan->request = std::move(order.request);
    loan->answer = answer;
    waiting_.push_back(loan);
    admit();
  }

  /// Oldest first, but a node that is out of credit holds up no other.
  void admit() {
    std::erase_if(waiting_, [this](const LoanPointer& loan) {
      if (loan->has_ended) return true;
      const std::uint64_t bytes = core::cluster::bytes_of(loan->asked, loan->cache->part_bytes);
      if (!credits_.has_room(bytes, loan->name.first)) return false;
      loan->credit = credits_.reserve(bytes, loan->name.first);
      // By way of the actor that applies removals, so that it overtakes none.
      pb::Admit admit;
      admit.set_epoch(loan->request.epoch());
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
                              loan->request.epoch(), loan->asked},
                [this, loan](Leased& leased) {
                  if (!goes_on(loan, leased.code)) return;
                  loan->grants.push_back(std::move(leased.grant));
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
    ask_storage(
        messages::Collect{loan->request.context(), loan->fetch->id(), loan->leases.back()->id()},
        [this, loan](Leased& leased) {
          if (!goes_on(loan, leased.code)) return;
          loan->grants.push_back(std::move(leased.grant));
          loan->fetched.insert(loan->fetched.end(), leased.fetched.begin(), leased.fetched.end());
          collect(loan);
        });
  }

  void hand_out(Loan& loan) {
    // A fetch ends by itself with its last delivery.
    if (loan.fetch) loan.fetch->detach();
    loan.whole = core::cluster::merged(loan.grants);
    std::vector<Code> codes(loan.asked.size(), Code::miss);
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
    if (messages::sender_of(loan.request).host() == member_->profile.host) {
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

  void ship(const pb::Ship& request, const Reply<>& answer) {
    const LoanPointer loan = find(request);
    if (!loan) return answer.fail(Code::unreachable);
    const std::uint64_t end = std::uint64_t{request.first_item()} + request.item_count();
    if (!member_->fabric.actor || end > loan->whole.items.size()) {
      return answer.fail(messages::malformed());
    }
    ++loan->sends;
    loan->fabric_address = request.fabric_address();
    ask(member_->fabric.actor,
        messages::Send{request.fabric_address(), request.ticket(),
                       core::cluster::parcels_of(loan->whole, request.first_item(),
                                                 request.item_count(), loan->cache->part_bytes)},
        [this, loan, answer](pb::Done& sent) {
          answer(std::move(sent));
          if (--loan->sends == 0 && loan->has_ended) close(loan);
        });
    member_->fabric.wake();
  }

  // ---- Ending

  void take_back(const pb::Return& request, const Reply<pb::Codes>& answer) {
    const LoanPointer loan = find(request);
    if (!loan || loan->answer) {
      if (loan) end(loan, Code::cancelled);
      return request.may_have_ended() ? answer({}) : answer.fail(Code::unreachable);
    }
    // Its reader may have every byte before the fabric has heard so.
    loan->receipt = answer;
    end(loan, Code::ok);
  }

  void recall(std::optional<NodeId> node) {
    for (const auto& [id, loan] : std::map(by_id_)) {
      if (!node || loan->name.first == *node) call_in(loan);
    }
  }

  void expire() {
    for (const std::uint64_t id : expiries_.take_due(now())) {
      if (const auto found = by_id_.find(id); found != by_id_.end()) {
        call_in(LoanPointer(found->second));
      }
    }
    arm(expiries_);
  }

  void call_in(const LoanPointer& loan) {
    if (loan->firm_credit && loan->sends == 0) return;
    if (loan->sends != 0) {
      tell(member_->fabric.actor, messages::HangUp{loan->fabric_address});
      member_->fabric.wake();
    }
    end(loan, Code::unreachable);
  }

  /// Unless `code` is ok, whoever waits for an answer gets it now.
  void end(const LoanPointer& loan, Code code) {
    if (code != Code::ok && loan->answer) std::exchange(loan->answer, std::nullopt)->fail(code);
    if (code != Code::ok && loan->receipt) std::exchange(loan->receipt, std::nullopt)->fail(code);
    if (std::exchange(loan->has_ended, true)) return;
    by_name_.erase(loan->name);
    if (loan->sends == 0) close(loan);
  }

  void close(const LoanPointer& loan) {
    by_id_.erase(loan->id);
    expiries_.erase(loan->id, loan->expiry);
    loan->fetch = nullptr;
    const auto codes = std::make_shared<std::vector<Code>>(loan->whole.items.size(), Code::ok);
    for (std::size_t lease = 0; lease < loan->leases.size(); ++lease) {
      ask(member_->storage, messages::release_of(loan->leases[lease]->detach()),
          [loan, lease, codes](pb::Codes& released) {
            if (!loan->receipt) return;
            note_voided(*loan, lease, messages::codes_of(released), *codes);
            if (lease + 1 == loan->leases.size()) (*loan->receipt)(messages::codes_reply(*codes));
          });
    }
    loan->credit = {};
    loan->firm_credit.reset();
    admit();
  }

  /// A consignment has no grants, since its slots were never stored.
  static void note_voided(const Loan& loan, std::size_t lease, const std::vector<Code>& released,
                          std::vector<Code>& codes) {
    if (lease >= loan.grants.size()) return;
    for (std::size_t i = 0; i < released.size(); ++i) {
      codes[core::index_of(loan.whole.items, loan.grants[lease].items[i])] = released[i];
    }
  }

  const MemberPointer member_;
  const core::Budget budget_;
  core::Share credits_;
  core::Share firm_share_;
  /// The open mappings of the pool by neighbours.
  std::set<std::uint64_t> mappings_;
  /// Those that have not ended.
  std::map<Name, LoanPointer> by_name_;
  /// And those that are still being sent.
  std::map<std::uint64_t, LoanPointer> by_id_;
  std::list<LoanPointer> waiting_;
  core::Deadlines expiries_;
};

}  // namespace

messages::LenderActor spawn_lender(caf::actor_system& system, MemberPointer member) {
  return spawn<Lender>(system, Placement::scheduler, std::move(member));
}

}  // namespace kvactor::actors
