#include <deque>
#include <map>
#include <set>

#include "actors/base/actor.hpp"
#include "actors/cluster/landing.hpp"
#include "actors/cluster/neighbour_slots.hpp"

namespace kvactor::actors {
namespace {

using core::Item;
using core::cluster::NodeId;
using core::shared_index::View;
using messages::Borrowed;
using messages::make;

/// A part that its holder fails to give is asked of another, so many times in all.
constexpr int max_rounds = 3;
/// From another host: how much one loan, one landing, and all landings of a load have.
constexpr std::uint64_t far_loan_bytes = 64_MiB;
constexpr std::uint64_t piece_bytes = 8_MiB;
constexpr std::uint64_t window_bytes = 32_MiB;
constexpr std::size_t loans_per_source = 2;

/// Gets the parts of a load that are not on this node, from all their holders at once. It borrows
/// them, gives its transfer one piece at a time to copy, and returns them.
///
/// A piece from this host is the holder's own memory. One from another lands in this node's pool,
/// and stays there as a copy. That is reserved before the loan is asked for, so that a removal
/// either voids the copy or reaches the holder first.
class Borrower final : public Actor<messages::BorrowerActor> {
 public:
  Borrower(caf::actor_config& config, TransferRequest request, std::vector<Item> items)
      : Actor(config, "borrower"),
        request_(std::move(request)),
        route_(*request_.route->cluster),
        items_(std::move(items)),
        last_failures_(items_.size(), Code::miss),
        retry_(items_) {}

  void on(messages::Next, const Reply<Borrowed>& answer) {
    next_ = answer;
    if (copying_) copied(*std::exchange(copying_, std::nullopt));
    advance();
  }

 private:
  struct Source {
    NodeId node = 0;
    bool is_near = false;
    std::vector<Item> wanted{};
    std::shared_ptr<core::PoolMemory> pool{};
    std::uint64_t mapping = 0;
    bool is_asked = false;
    std::size_t loans = 0;
  };

  struct Loan {
    Source* source = nullptr;
    std::uint64_t id = 0;
    std::vector<Item> items{};
    /// `ok` until an item has failed, which settles it.
    std::vector<Code> codes{};
    std::size_t landed = 0;
    std::size_t ended = 0;
    /// Set for a loan from this host.
    std::shared_ptr<NeighbourSlots> slots{};
  };
  using LoanPointer = std::shared_ptr<Loan>;

  struct Piece {
    LoanPointer loan;
    std::size_t first = 0;
    core::Grant grant{};
    std::shared_ptr<PoolLease> landing{};
  };

  void on_exit() override {
    for (const auto& [id, node] : std::exchange(open_loans_, {})) {
      tell(member().leader, return_of(route_.to_node({}, node), id));
    }
    firm_returns_.clear();
    close_session();
    next_.reset();
    copying_.reset();
    ready_.clear();
    allocating_ = nullptr;
  }

  [[nodiscard]] const Member& member() const { return *route_.member; }
  [[nodiscard]] pb::Context own_context() const { return request_.owner->context(); }
  [[nodiscard]] pb::Context to(const Source& source) const {
    return route_.to_node(own_context(), source.node);
  }
  [[nodiscard]] std::uint64_t bytes_of(std::span<const Item> items) const {
    return core::cluster::bytes_of(items, route_.cache->part_bytes);
  }

  /// `ask`, and then whatever the answer has made possible.
  template <class Receiver, class Message, class Then>
  void step(const Receiver& receiver, Message message, Then then) {
    ++unanswered_;
    ask(receiver, std::move(message), [this, then](ReplyTo<Message>& answer) mutable {
      --unanswered_;
      then(answer);
      advance();
    });
  }

  void advance() {
    while (!request_.buffers && !ready_.empty()) copied(take_ready());
    for (Source& source : sources_) borrow(source);
    land();
    const bool is_idle = unanswered_ == 0 && ready_.empty() && !copying_;
    if (is_idle && !retry_.empty()) return seek();
    if (!next_ || (ready_.empty() && out_.settled.empty() && !is_idle)) return;

    out_.has_more = !is_idle;
    if (!ready_.empty()) {
      copying_ = take_ready();
      out_.piece = {copying_->grant, copying_->landing,
                    uncopied_ == 0 && retry_.empty() && !is_in_doubt_};
      if (!copying_->landing) out_.piece.lease = copying_->loan->slots;
      // Layers that have been announced must not be written again.
      if (out_.piece.is_last) rounds_ = max_rounds;
    }
    (*std::exchange(next_, std::nullopt))(std::exchange(out_, {}));
  }

  Piece take_ready() {
    Piece piece = std::move(ready_.front());
    ready_.pop_front();
    uncopied_ -= piece.grant.items.size();
    return piece;
  }

  void settle(const Item& item, Code code) {
    out_.settled.push_back(item);
    out_.codes.push_back(code);
  }

  /// Settles an item, unless another holder may do better.
  void conclude(const Item& item, Code code, const Source& source) {
    const bool is_holders_fault = code == Code::miss || code == Code::unreachable ||
                                  code == Code::checksum_mismatch || code == Code::file_io_error;
    if ((!is_holders_fault && code != Code::not_leader) || rounds_ == max_rounds)
      return settle(item, code);
    last_failures_[core::index_of(items_, item)] = is_holders_fault ? code : Code::unreachable;
    retry_.push_back(item);
    if (is_holders_fault) avoid_.insert(source.node);
  }

  void fail_wanted(Source& source, Code code) {
    uncopied_ -= source.wanted.size();
    for (const Item& item : std::exchange(source.wanted, {})) {
      conclude(item, code, source);
    }
  }

  // ---- Finding holders

  void seek() {
    ++rounds_;
    sources_.clear();
    close_session();
    std::vector<Item> items = std::exchange(retry_, {});
    std::ranges::sort(items, {}, core::position);
    if (rounds_ == 1 && assign_to_neighbours(items)) return advance();
    auto seek = make<pb::Seek>(own_context(), items);
    seek.set_epoch(request_.epoch);
    seek.mutable_avoid()->Add(avoid_.begin(), avoid_.end());
    step(route_.cache->meta_lookup, std::move(seek),
         [this, items = std::move(items)](const pb::Holders& found) { assign(items, found); });
  }

  [[nodiscard]] View view() const { return request_.route->view(request_.epoch, now()); }

  /// The leader need not be asked if the neighbours' indexes list every item.
  bool assign_to_neighbours(std::span<const Item> items) {
    const View pools = view();
    const auto holders = pools.holders(items, true);
    const auto is_neighbour = [&](View::Holder each) { return each != 0 && !pools.is_own(each); };
    if (!holders || !std::ranges::all_of(*holders, is_neighbour)) return false;
    for (std::size_t holder = 1; holder <= pools.pools(); ++holder) {
      const auto& pool = pools.pool(static_cast<View::Holder>(holder));
      sources_.push_back(
          {pool.node, true, {}, request_.buffers ? pool.memory : nullptr, pool.mapping});
    }
    for (std::size_t i = 0; i < items.size(); ++i) {
      sources_[(*holders)[i] - 1].wanted.push_back(items[i]);
    }
    uncopied_ += items.size();
    return true;
  }

  /// Whether no removal or reset has reached the loan's items.
  [[nodiscard]] bool is_still_listed(const Loan& loan) const {
    const View pools = view();
    const auto holders = pools.holders(loan.items, true);
    return holders && std::ranges::all_of(*holders, [&](View::Holder each) {
             return each != 0 && pools.pool(each).node == loan.source->node;
           });
  }

  void assign(std::span<const Item> items, const pb::Holders& found) {
    for (const pb::Contact& node : found.nodes()) {
      sources_.push_back({node.node(), node.host() == member().profile.host});
    }
    auto choices = messages::unpack<std::uint32_t>(found.choices());
    choices.resize(items.size());
    const bool is_voided = messages::status_of(found).code() == Code::voided;
    const auto has_holder = [&](std::uint32_t choice) {
      return choice != 0 && choice <= sources_.size();
    };
    std::vector<Item> far;
    for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
      end = core::block_end(items, first);
      const bool is_whole =
          std::ranges::all_of(std::span(choices).subspan(first, end - first), has_holder);
      for (std::size_t i = first; i < end; ++i) {
        if (!is_whole) {
          settle(items[i],
                 is_voided ? Code::voided : last_failures_[core::index_of(items_, items[i])]);
          continue;
        }
        Source& source = sources_[choices[i] - 1];
        source.wanted.push_back(items[i]);
        if (!source.is_near) far.push_back(items[i]);
        ++uncopied_;
      }
    }
    if (!far.empty() && member().has_pool()) open_session(far);
  }

  void open_session(std::span<const Item> items) {
    auto begin = make<pb::Begin>(own_context(), items);
    begin.set_write(session_ = member().fresh_id());
    begin.set_epoch(request_.epoch);
    begin.set_is_local(true);
    begin.mutable_open()->set_expiry_ns((request_.deadline - now() + member().timeout).count());
    is_reserving_ = true;
    // If it fails, so does each copy, and the load does without them.
    step(route_.cache->session, std::move(begin), [this](pb::Codes&) { is_reserving_ = false; });
  }

  void close_session() {
    if (session_ != 0) tell(route_.cache->session, messages::abort_of(std::exchange(session_, 0)));
  }

  // ---- Loans

  /// Only with a firm loan can a GPU's layers be announced by events.
  [[nodiscard]] bool wants_firm_loans(const Source& source) const {
    return source.mapping != 0 && !member().has_pool() && request_.buffers &&
           request_.buffers->devices() != std::vector{Device::cpu()};
  }

  /// Null unless the loan is firm.
  [[nodiscard]] std::shared_ptr<FirmReturn> firm_return_of(const Loan& loan) const {
    const auto found = firm_returns_.find(loan.id);
    return found == firm_returns_.end() ? nullptr : found->second;
  }

  void borrow(Source& source) {
    if (source.wanted.empty() || source.is_asked || source.loans == loans_per_source ||
        is_reserving_) {
      return;
    }
    source.is_asked = true;
    if (source.is_near && !source.pool && request_.buffers) {
      step(route_.membership, messages::MapPool{source.node},
           [this, &source](const messages::Mapped& mapped) {
             source.is_asked = false;
             source.pool = mapped.pool.memory;
             source.mapping = mapped.pool.mapping;
             if (!source.pool) fail_wanted(source, Code::unreachable);
           });
      return;
    }
    const auto loan = std::make_shared<Loan>(Loan{&source, member().random_id()});
    auto lend = make<pb::Lend>(to(source), source.wanted);
    lend.set_loan(loan->id);
    lend.set_epoch(request_.epoch);
    lend.set_limit_bytes(source.is_near ? UINT64_MAX : far_loan_bytes);
    if (wants_firm_loans(source)) {
      lend.set_mapping(source.mapping);
      firm_returns_[loan->id] = std::make_shared<FirmReturn>(
          request_, messages::Remap{source.node, source.mapping}, loan->id);
    } else {
      open_loans_[loan->id] = source.node;
    }
    ++source.loans;
    step(member().leader, std::move(lend), [this, loan](const pb::Lent& answer) {
      loan->source->is_asked = false;
      lent(loan, answer);
    });
  }

  void lent(const LoanPointer& loan, const pb::Lent& answer) {
    Source& source = *loan->source;
    if (const Status status = messages::status_of(answer); !status) {
      --source.loans;
      return fail_wanted(source, status.code());
    }
    if (const auto refused = answer.is_firm() ? nullptr : firm_return_of(*loan)) {
      refused->dismiss();
      firm_returns_.erase(loan->id);
      open_loans_[loan->id] = source.node;
    }
    const std::vector<Code> codes = messages::codes_of(answer);
    for (std::size_t i = 0; i < codes.size(); ++i) {
      if (codes[i] == Code::ok) {
        loan->items.push_back(source.wanted[i]);
        const bool is_from_disk = i < answer.from_disk().size() && answer.from_disk()[i] != 0;
        if (is_from_disk) out_.from_disk.push_back(source.wanted[i]);
      } else {
        --uncopied_;
        conclude(source.wanted[i], codes[i], source);
      }
    }
    source.wanted.erase(source.wanted.begin(), source.wanted.begin() + std::ssize(codes));
    loan->codes.assign(loan->items.size(), Code::ok);

    if (loan->items.empty()) {
      give_back(loan);
    } else if (!source.is_near) {
      to_land_.push_back(loan);
    } else if (!request_.buffers) {
      ready_.push_back({loan, 0, {loan->items, {}, {}}});
    } else {
      offer_slots(loan, messages::from_message(answer.slot_addresses()));
    }
  }

  void offer_slots(const LoanPointer& loan, core::cluster::SlotAddresses where) {
    const std::shared_ptr<core::PoolMemory>& pool = loan->source->pool;
    auto grant = where.in(pool->bytes(), loan->items, route_.cache->part_bytes);
    if (!grant) return lose(loan, 0, loan->items.size(), Code::internal_error);
    loan->slots = std::make_shared<NeighbourSlots>(pool, std::move(where), firm_return_of(*loan));
    ready_.push_back({loan, 0, std::move(*grant)});
  }

  void land() {
    if (allocating_ || to_land_.empty() || landing_bytes_ >= window_bytes) return;
    const LoanPointer loan = to_land_.front();
    const auto rest = std::span(loan->items).subspan(loan->landed);
    allocating_ = member().new_pool_lease();
    const std::size_t count =
        core::cluster::leading_items(rest, route_.cache->part_bytes, piece_bytes);
    messages::Allocate allocate =
        landing_request(*allocating_, own_context(), route_.cache->id, rest.first(count));
    allocate.may_wait = request_.may_wait || landing_bytes_ != 0;
    step(member().storage, std::move(allocate), [this, loan](auto& leased) {
      Piece piece{loan, loan->landed, std::move(leased.grant), std::exchange(allocating_, nullptr)};
      const Code code = member().fabric.actor ? leased.code : Code::unreachable;
      loan->landed = code == Code::ok ? piece.first + piece.grant.items.size() : loan->items.size();
      if (loan->landed == loan->items.size()) to_land_.pop_front();
      if (code == Code::ok) return receive(std::move(piece));
      lose(loan, piece.first, loan->landed - piece.first, code);
    });
  }

  void receive(Piece piece) {
    landing_bytes_ += bytes_of(piece.grant.items);
    messages::Receive receive = receive_into(piece.landing, piece.grant, *route_.cache,
                                             to(*piece.loan->source), piece.loan->id, piece.first);
    step(member().fabric.actor, std::move(receive),
         [this, piece = std::move(piece)](const pb::Done& received) mutable {
           const Code code = messages::status_of(received).code();
           if (code == Code::ok) return ready_.push_back(std::move(piece));
           landing_bytes_ -= bytes_of(piece.grant.items);
           lose(piece.loan, piece.first, piece.grant.items.size(), code);
         });
    member().fabric.wake();
  }

  void lose(const LoanPointer& loan, std::size_t first, std::size_t count, Code code) {
    uncopied_ -= count;
    for (std::size_t i = first; i < first + count; ++i) {
      conclude(loan->items[i], loan->codes[i] = code, *loan->source);
    }
    if ((loan->ended += count) == loan->items.size()) give_back(loan);
  }

  void copied(const Piece& piece) {
    const std::uint64_t size_bytes = bytes_of(piece.grant.items);
    if (piece.landing) landing_bytes_ -= size_bytes;
    if (piece.loan->source->pool) member().counters->mapped_bytes.add(size_bytes);
    if (piece.landing && session_ != 0) {
      // With no time in its context, so that it does not wait for the leader.
      auto filled = make<pb::Filled>({}, piece.grant.items);
      filled.set_write(session_);
      filled.set_lease(piece.landing->detach());
      step(route_.cache->session, std::move(filled), [](pb::Codes&) {});
    }
    if ((piece.loan->ended += piece.grant.items.size()) == piece.loan->items.size()) {
      give_back(piece.loan);
    }
  }

  /// A holder that still has the loan says what became of its parts. Without that word, a copy from
  /// its pool is good if the generations are unchanged, and parcels by their checksums.
  void give_back(const LoanPointer& loan) {
    const bool is_good = !loan->slots || loan->slots->is_intact();
    is_in_doubt_ |= !is_good;
    open_loans_.erase(loan->id);
    --loan->source->loans;
    // Nobody waits for that word if the holder's index says as much.
    if (loan->slots && is_good && is_still_listed(*loan)) {
      const auto firm = firm_return_of(*loan);
      firm ? firm->send() : tell(member().leader, return_of(to(*loan->source), loan->id));
      for (const Item& item : loan->items) settle(item, Code::ok);
      return;
    }
    step(member().leader, return_of(to(*loan->source), loan->id),
         [this, loan, is_good](const pb::Codes& returned) {
           if (const auto firm = firm_return_of(*loan)) {
             returned.code() == 0 ? firm->dismiss() : firm->send();
           }
           std::vector<Code> codes = messages::codes_of(returned);
           codes.resize(loan->items.size(), is_good ? Code::ok : Code::unreachable);
           const bool is_voided = *route_.cache->epoch != request_.epoch;
           for (std::size_t i = 0; i < codes.size(); ++i) {
             if (loan->codes[i] != Code::ok) continue;
             conclude(loan->items[i], is_voided ? Code::voided : codes[i], *loan->source);
           }
         });
  }

  const TransferRequest request_;
  const ClusterRoute& route_;
  const std::vector<Item> items_;
  /// For each item, its code if no further holder is found.
  std::vector<Code> last_failures_;
  std::vector<Item> retry_;
  std::set<NodeId> avoid_;
  int rounds_ = 0;

  /// A round ends when none is left, and no piece.
  std::size_t unanswered_ = 0;
  std::deque<Source> sources_;
  /// A loan that is firm, or may turn out to be, is in the second of these instead of the first.
  std::map<std::uint64_t, NodeId> open_loans_;
  std::map<std::uint64_t, std::shared_ptr<FirmReturn>> firm_returns_;
  core::WriteId session_ = 0;
  bool is_reserving_ = false;
  std::deque<LoanPointer> to_land_;
  std::shared_ptr<PoolLease> allocating_;
  std::uint64_t landing_bytes_ = 0;

  std::deque<Piece> ready_;
  std::optional<Piece> copying_;
  /// Items of this round that have neither failed nor been given to the transfer.
  std::size_t uncopied_ = 0;
  bool is_in_doubt_ = false;
  std::optional<Reply<Borrowed>> next_;
  Borrowed out_;
};

}  // namespace

messages::BorrowerActor spawn_borrower(const TransferRequest& request,
                                       std::vector<core::Item> items) {
  return spawn<Borrower>(*request.route->system, Placement::scheduler, request, std::move(items));
}

}  // namespace kvactor::actors
