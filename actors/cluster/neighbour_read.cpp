#include <list>

#include "actors/cluster/holder_read.hpp"
#include "actors/cluster/neighbour_slots.hpp"
#include "core/pool/item_lists.hpp"

namespace kvactor::actors {
namespace {

using core::shared_index::MappedPool;

/// One is prepared while the other is copied.
constexpr std::size_t loans_per_holder = 2;

class NeighbourRead final : public HolderRead {
 public:
  NeighbourRead(Setup setup, MappedPool pool)
      : HolderRead(std::move(setup)), pool_(std::move(pool)) {
    if (pool_.memory || !request().buffers) {
      borrow();
      return;
    }
    step(cluster().membership, messages::MapPool{holder().id}, [this](messages::Mapped& mapped) {
      pool_ = std::move(mapped.pool);
      pool_.memory ? borrow() : fail_the_rest(Code::unreachable);
    });
  }

  /// A firm loan gives itself back, once no copy reads it.
  ~NeighbourRead() override {
    send_from_destructor([this] {
      for (const Loan& loan : loans_) {
        if (!loan.firm_return)
          tell(member().leader, return_of(cluster().to_node({}, holder().id), loan.id));
      }
    });
  }

  [[nodiscard]] bool is_in_doubt() const override { return is_in_doubt_; }

 private:
  struct Loan {
    std::uint64_t id = 0;
    /// Set if the loan is firm, or may turn out to be.
    std::shared_ptr<FirmReturn> firm_return{};
    std::vector<core::Item> items{};
    /// Null for a prefetch.
    std::shared_ptr<NeighbourSlots> slots{};
  };
  using LoanPlace = std::list<Loan>::iterator;

  /// Only with a firm loan can a GPU's layers be announced by events.
  [[nodiscard]] bool wants_firm_loans() const {
    return pool_.mapping != 0 && !member().has_pool() && request().buffers &&
           !request().buffers->is_cpu_only();
  }

  void fail_the_rest(Code code) { fail(std::exchange(wanted_, {}), {code, {}}); }

  void borrow() {
    if (wanted_.empty() || is_asked_ || loans_.size() == loans_per_holder) return;
    const auto loan = loans_.insert(loans_.end(), {member().random_id()});
    auto lend = messages::make<pb::Lend>(to_holder(), wanted_);
    lend.set_loan(loan->id);
    lend.set_epoch(request().epoch);
    set_store_time(lend);
    if (wants_firm_loans()) {
      lend.set_mapping(pool_.mapping);
      loan->firm_return = std::make_shared<FirmReturn>(
          request(), messages::Remap{holder().id, pool_.mapping}, loan->id);
    }
    is_asked_ = true;
    step(member().leader, std::move(lend), [this, loan](const pb::Lent& answer) {
      is_asked_ = false;
      // A loan whose answer was lost stays in the list, and so is returned in the end.
      if (const Code code = messages::code_in(answer); code != Code::ok) return fail_the_rest(code);
      lent(loan, answer);
      borrow();
    });
  }

  void lent(LoanPlace loan, const pb::Lent& answer) {
    if (loan->firm_return && !answer.is_firm())
      std::exchange(loan->firm_return, nullptr)->dismiss();
    loan->items = sort_out(wanted_, answer);
    wanted_ = wanted_.subspan(answer.codes().size() / sizeof(Code));
    if (loan->items.empty()) return give_back(loan);
    if (!request().buffers) {
      return listener().offer({{loan->items, {}, {}}, nullptr}, [this, loan] { give_back(loan); });
    }
    core::cluster::SlotAddresses where = messages::from_message(answer.slot_addresses());
    auto grant = where.in(pool_.memory->bytes(), loan->items, cluster().cache->part_bytes);
    if (!grant) {
      fail(std::exchange(loan->items, {}), messages::malformed());
      return give_back(loan);
    }
    loan->slots =
        std::make_shared<NeighbourSlots>(pool_.memory, std::move(where), loan->firm_return);
    listener().offer({std::move(*grant), loan->slots}, [this, loan] {
      if (holder().id != member().profile.id) {
        member().counters->mapped_bytes.add(
            core::bytes_of(loan->items, cluster().cache->part_bytes));
      }
      give_back(loan);
    });
  }

  /// Whether no removal or reset has reached the loan's items.
  [[nodiscard]] bool is_still_listed(const Loan& loan) const {
    const core::shared_index::View pools = request().route->view(request().epoch, now());
    const auto holders = pools.holders(loan.items, true);
    return holders && std::ranges::all_of(*holders, [&](auto each) {
             return each != 0 && pools.pool(each).node == holder().id;
           });
  }

  /// A holder that still has the loan says what became of its parts. Without that word, a copy from
  /// its pool is good if the generations are unchanged.
  void give_back(LoanPlace place) {
    const Loan loan = std::move(*place);
    loans_.erase(place);
    const bool is_good = !loan.slots || loan.slots->is_intact();
    is_in_doubt_ = is_in_doubt_ || !is_good;
    // Nobody waits for that word if the holder's index says as much.
    if (loan.slots && is_good && is_still_listed(loan)) {
      loan.firm_return ? loan.firm_return->send()
                       : tell(member().leader, return_of(to_holder(), loan.id));
      listener().conclude(loan.items, {}, holder().id);
    } else {
      step(member().leader, return_of(to_holder(), loan.id),
           [this, loan, is_good](const pb::Codes& answer) { returned(loan, is_good, answer); });
    }
    borrow();
  }

  void returned(const Loan& loan, bool is_good, const pb::Codes& answer) const {
    if (loan.firm_return)
      answer.code() == 0 ? loan.firm_return->dismiss() : loan.firm_return->send();
    std::vector<Code> codes = messages::codes_of(answer);
    codes.resize(loan.items.size(), is_good ? Code::ok : Code::unreachable);
    conclude_each(loan.items, codes);
  }

  MappedPool pool_;
  /// The items that no loan has had yet.
  std::span<const core::Item> wanted_ = items();
  bool is_asked_ = false;
  /// Those that have not been given back.
  std::list<Loan> loans_;
  bool is_in_doubt_ = false;
};

}  // namespace

std::unique_ptr<HolderRead> read_neighbour(HolderRead::Setup setup, MappedPool pool) {
  return std::make_unique<NeighbourRead>(std::move(setup), std::move(pool));
}

}  // namespace kvactor::actors
