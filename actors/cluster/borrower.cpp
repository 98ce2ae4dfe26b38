#include <deque>
#include <list>
#include <map>
#include <set>

#include "actors/base/actor.hpp"
#include "actors/cluster/neighbour_slots.hpp"
#include "actors/links/link_read.hpp"
#include "core/pool/item_lists.hpp"

namespace kvactor::actors {
namespace {

using core::Item;
using core::cluster::NodeId;
using core::shared_index::View;
using messages::Borrowed;
using messages::make;

/// A part that its holder fails to give is asked of another, so many times in all.
constexpr int max_rounds = 3;
constexpr std::size_t loans_per_source = 2;

/// Gets the parts of a load that are not on this node, from all their holders at once, and asks
/// another holder where one fails.
///
/// It borrows from a neighbour, and gives its transfer that node's own memory to copy, one piece at
/// a time. It reads another host over links, and keeps a copy if this node has a pool. The copy is
/// reserved before the request is made, so a removal either voids it or has reached the holder.
class Borrower final : public Actor<messages::BorrowerActor>, private LinkRead::Listener {
 public:
  Borrower(caf::actor_config& config, TransferRequest request, std::vector<Item> items,
           std::shared_ptr<core::BufferAccess> buffers)
      : Actor(config, "borrower"),
        request_(std::move(request)),
        route_(*request_.route->cluster),
        buffers_(std::move(buffers)),
        items_(std::move(items)),
        last_failures_(items_.size(), Code::miss),
        retry_(items_) {}

  void on(messages::Next, const Reply<Borrowed>& answer) {
    next_ = answer;
    if (copying_) copied(*std::exchange(copying_, std::nullopt));
    advance();
  }

 private:
  /// A holder on this host.
  struct Source {
    NodeId node = 0;
    std::vector<Item> wanted{};
    std::shared_ptr<core::PoolMemory> pool{};
    std::uint64_t mapping = 0;
    bool is_asked = false;
    std::size_t loans = 0;
  };

  /// One on another.
  struct FarSource {
    core::cluster::Profile node;
    std::vector<Item> wanted{};
  };

  struct Loan {
    Source* source = nullptr;
    std::uint64_t id = 0;
    std::vector<Item> items{};
    /// Null for a prefetch.
    std::shared_ptr<NeighbourSlots> slots{};
  };
  using LoanPointer = std::shared_ptr<Loan>;

  /// All of a loan, or slots of this node that a link has filled.
  struct Piece {
    core::Grant grant{};
    LoanPointer loan{};
    LinkRead* read = nullptr;
    std::shared_ptr<PoolLease> filled{};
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
    reads_.clear();
  }

  [[nodiscard]] const Member& member() const { return *route_.member; }
  [[nodiscard]] pb::Context own_context() const { return request_.owner->context(); }
  [[nodiscard]] pb::Context to(const Source& source) const {
    return route_.to_node(own_context(), source.node);
  }
  [[nodiscard]] std::uint64_t bytes_of(std::span<const Item> items) const {
    return core::bytes_of(items, route_.cache->part_bytes);
  }

  [[nodiscard]] bool is_voided() const { return *route_.cache->epoch != request_.epoch; }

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

  void advance() override {
    while (!request_.buffers && !ready_.empty()) copied(take_ready());
    for (Source& source : sources_) borrow(source);
    const bool is_idle = unanswered_ == 0 && ready_.empty() && !copying_ &&
                         std::ranges::all_of(reads_, &LinkRead::is_over);
    if (is_idle && !retry_.empty()) return seek();
    if (!next_ || (ready_.empty() && out_.settled.empty() && !is_idle)) return;

    out_.has_more = !is_idle;
    if (!ready_.empty()) {
      copying_ = take_ready();
      out_.piece = {copying_->grant, copying_->filled,
                    uncopied_ == 0 && retry_.empty() && !is_in_doubt_};
      if (copying_->loan) out_.piece.lease = copying_->loan->slots;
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
  void conclude(const Item& item, Code code, NodeId holder) {
    const bool is_holders_fault = code == Code::miss || code == Code::unreachable ||
                                  code == Code::checksum_mismatch || code == Code::file_io_error;
    if ((!is_holders_fault && code != Code::not_leader) || rounds_ == max_rounds)
      return settle(item, code);
    last_failures_[core::index_of(items_, item)] = is_holders_fault ? code : Code::unreachable;
    retry_.push_back(item);
    if (is_holders_fault) avoid_.insert(holder);
  }

  void fail_wanted(Source& source, Code code) {
    uncopied_ -= source.wanted.size();
    for (const Item& item : std::exchange(source.wanted, {})) {
      conclude(item, code, source.node);
    }
  }

  // ---- Finding holders

  void seek() {
    ++rounds_;
    sources_.clear();
    reads_.clear();
    close_session();
    std::vector<Item> items = std::exchange(retry_, {});
    std::ranges::sort(items, {}, core::position);
    if (rounds_ == 1 && assign_to_neighbours(items)) return advance();
    auto seek = make<pb::Seek>(own_context(), items);
    seek.set_epoch(request_.epoch);
    seek.set_may_guess(!std::exchange(has_sought_, true));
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
      sources_.push_back({pool.node, {}, request_.buffers ? pool.memory : nullptr, pool.mapping});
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
    // A wrong guess costs none of the rounds.
    if (found.is_guess()) --rounds_;
    const core::cluster::ChosenHolders holders = messages::from_message(found);
    const std::vector<std::uint32_t> choices = holders.choices(items.size());
    const bool is_too_late = messages::status_of(found).code() == Code::voided;
    std::vector<std::vector<Item>> wanted(holders.nodes.size());
    std::vector<Item> far_items;
    for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
      end = core::block_end(items, first);
      const bool is_whole =
          std::ranges::count(std::span(choices).subspan(first, end - first), 0U) == 0;
      for (std::size_t i = first; i < end; ++i) {
        if (!is_whole) {
          settle(items[i],
                 is_too_late ? Code::voided : last_failures_[core::index_of(items_, items[i])]);
          continue;
        }
        wanted[choices[i] - 1].push_back(items[i]);
        if (!is_near(holders.nodes[choices[i] - 1])) far_items.push_back(items[i]);
        ++uncopied_;
      }
    }
    std::vector<FarSource> far;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (is_near(holders.nodes[i])) {
        sources_.push_back({holders.nodes[i].id, std::move(wanted[i])});
      } else {
        far.push_back({holders.nodes[i], std::move(wanted[i])});
      }
    }
    if (!far_items.empty()) reserve_copies(std::move(far_items), std::move(far));
  }

  /// Without links, a node that seems to be elsewhere fails like a neighbour that cannot be mapped.
  [[nodiscard]] bool is_near(const core::cluster::Profile& node) const {
    return node.host == member().profile.host || !member().links;
  }

  // ---- Other hosts

  void reserve_copies(std::vector<Item> items, std::vector<FarSource> far) {
    if (!member().has_pool()) return ask_for_permit(std::move(items), std::move(far));
    auto begin = make<pb::Begin>(own_context(), items);
    begin.set_write(session_ = member().fresh_id());
    begin.set_epoch(request_.epoch);
    begin.set_is_local(true);
    begin.mutable_open()->set_expiry_ns((request_.deadline - now() + member().timeout).count());
    step(route_.cache->session, std::move(begin),
         [this, items = std::move(items), far = std::move(far)](pb::Codes& reserved) mutable {
           // The load does without copies if none could be reserved.
           if (std::ranges::count(messages::codes_of(reserved), Code::ok) == 0) close_session();
           ask_for_permit(std::move(items), std::move(far));
         });
  }

  void ask_for_permit(std::vector<Item> items, std::vector<FarSource> far) {
    auto permit = make<pb::Permit>({}, items);
    permit.set_epoch(request_.epoch);
    step(route_.cache->meta_lookup, std::move(permit),
         [this, items = std::move(items), far = std::move(far)](pb::Permitted& permitted) mutable {
           std::vector<Code> codes = messages::codes_of(permitted);
           codes.resize(items.size(), messages::code_in(permitted));
           for (FarSource& source : far) {
             std::erase_if(source.wanted, [&](const Item& item) {
               const Code code = codes[core::index_of(items, item)];
               if (code != Code::ok) settle(item, code);
               uncopied_ -= code != Code::ok ? 1 : 0;
               return code != Code::ok;
             });
             read_from(source, permitted.position());
           }
         });
  }

  void read_from(const FarSource& source, const pb::Position& position) {
    for (auto& share :
         core::shares_of(source.wanted, route_.cache->part_bytes,
                         request_.route->links_per_transfer(), core::least_link_share_bytes)) {
      reads_.emplace_back(
          *this, request_, static_cast<Listener&>(*this),
          LinkRead::Setup{source.node, std::move(share), position, buffers_, session_ != 0});
    }
  }

  void arrived(LinkRead& read, LinkRead::Arrival arrival) override {
    if (!buffers_)
      return ready_.push_back({std::move(arrival.slots), nullptr, &read, std::move(arrival.lease)});
    uncopied_ -= arrival.items.size();
    member().counters->loaded_bytes.add(bytes_of(arrival.items));
    if (arrival.lease) keep_copy(arrival.slots, *arrival.lease);
    for (const Item& item : arrival.items) settle(item, is_voided() ? Code::voided : Code::ok);
  }

  void failed(LinkRead& read, std::span<const Item> items, const Status& why) override {
    uncopied_ -= items.size();
    if (!why.message().empty()) out_.cause = why;
    for (const Item& item : items) conclude(item, why.code(), read.holder());
  }

  void from_disk(const Item& item) override { out_.from_disk.push_back(item); }

  void keep_copy(const core::Grant& slots, PoolLease& lease) {
    if (session_ == 0) return;
    // With no time in its context, so that it does not wait for the leader.
    auto filled = make<pb::Filled>({}, slots.items);
    filled.set_write(session_);
    filled.set_lease(lease.detach());
    step(route_.cache->session, std::move(filled), [](pb::Codes&) {});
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
    if (source.wanted.empty() || source.is_asked || source.loans == loans_per_source) return;
    source.is_asked = true;
    if (!source.pool && request_.buffers) {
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
    lend.set_limit_bytes(UINT64_MAX);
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
        conclude(source.wanted[i], codes[i], source.node);
      }
    }
    source.wanted.erase(source.wanted.begin(), source.wanted.begin() + std::ssize(codes));

    if (loan->items.empty()) {
      give_back(loan);
    } else if (!request_.buffers) {
      ready_.push_back({{loan->items, {}, {}}, loan});
    } else {
      offer_slots(loan, messages::from_message(answer.slot_addresses()));
    }
  }

  void offer_slots(const LoanPointer& loan, core::cluster::SlotAddresses where) {
    const std::shared_ptr<core::PoolMemory>& pool = loan->source->pool;
    auto grant = where.in(pool->bytes(), loan->items, route_.cache->part_bytes);
    if (!grant) {
      uncopied_ -= loan->items.size();
      for (const Item& item : std::exchange(loan->items, {})) settle(item, Code::internal_error);
      return give_back(loan);
    }
    loan->slots = std::make_shared<NeighbourSlots>(pool, std::move(where), firm_return_of(*loan));
    ready_.push_back({std::move(*grant), loan});
  }

  void copied(const Piece& piece) {
    if (piece.loan) {
      if (piece.loan->source->pool)
        member().counters->mapped_bytes.add(bytes_of(piece.grant.items));
      return give_back(piece.loan);
    }
    keep_copy(piece.grant, *piece.filled);
    for (const Item& item : piece.grant.items) settle(item, is_voided() ? Code::voided : Code::ok);
    piece.read->consumed();
  }

  /// A holder that still has the loan says what became of its parts. Without that word, a copy from
  /// its pool is good if the generations are unchanged.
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
           for (std::size_t i = 0; i < codes.size(); ++i) {
             conclude(loan->items[i], is_voided() ? Code::voided : codes[i], loan->source->node);
           }
         });
  }

  const TransferRequest request_;
  const ClusterRoute& route_;
  const std::shared_ptr<core::BufferAccess> buffers_;
  const std::vector<Item> items_;
  /// For each item, its code if no further holder is found.
  std::vector<Code> last_failures_;
  std::vector<Item> retry_;
  std::set<NodeId> avoid_;
  int rounds_ = 0;
  bool has_sought_ = false;

  /// A round ends when none is left, and no piece.
  std::size_t unanswered_ = 0;
  std::deque<Source> sources_;
  /// A loan that is firm, or may turn out to be, is in the second of these instead of the first.
  std::map<std::uint64_t, NodeId> open_loans_;
  std::map<std::uint64_t, std::shared_ptr<FirmReturn>> firm_returns_;
  /// The session in which this round's copies are reserved, or 0.
  core::WriteId session_ = 0;
  std::list<LinkRead> reads_;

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
                                       std::vector<core::Item> items,
                                       std::shared_ptr<core::BufferAccess> buffers) {
  return spawn<Borrower>(*request.route->system, Placement::scheduler, request, std::move(items),
                         std::move(buffers));
}

}  // namespace kvactor::actors
