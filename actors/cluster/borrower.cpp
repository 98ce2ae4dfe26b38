#include <deque>
#include <set>

#include "actors/cluster/holder_read.hpp"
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

/// Gets the parts of a load that are not on this node, from all their holders at once, and asks
/// another holder where one fails.
///
/// It borrows from a neighbour, and gives its transfer that node's own memory to copy, one piece at
/// a time. It reads another host over links, and keeps a copy if this node has a pool. The copy is
/// reserved before the request is made, so a removal either voids it or has reached the holder.
///
/// The blocks that no node has come last. A node with a store, which may be this one, lends them.
class Borrower final : public Actor<messages::BorrowerActor>, private HolderRead::Listener {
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
    if (copying_) std::exchange(copying_, nullptr)();
    advance();
  }

 private:
  /// A holder on another host.
  struct FarSource {
    core::cluster::Profile node;
    std::vector<Item> wanted{};
  };

  struct Offer {
    core::Piece piece;
    std::function<void()> copied;
  };

  void on_exit() override {
    next_.reset();
    copying_ = nullptr;
    ready_.clear();
    reads_.clear();
    close_session();
  }

  [[nodiscard]] const Member& member() const { return *route_.member; }
  [[nodiscard]] pb::Context own_context() const { return request_.owner->context(); }
  HolderRead::Setup read_of(core::cluster::Profile holder, std::vector<Item> items) {
    return {*this, *this, request_, std::move(holder), std::move(items), store_deadline_};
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

  void advance() override {
    while (!request_.buffers && !ready_.empty()) take_ready().copied();
    const bool is_idle = unanswered_ == 0 && ready_.empty() && !copying_ &&
                         std::ranges::none_of(reads_, &HolderRead::has_requests_out);
    if (is_idle && !retry_.empty()) return seek();
    if (is_idle && !for_store_.empty()) {
      ask_store_node();
      return advance();
    }
    if (!next_ || (ready_.empty() && out_.settled.empty() && !is_idle)) return;

    out_.has_more = !is_idle;
    if (!ready_.empty()) {
      Offer next = take_ready();
      copying_ = std::move(next.copied);
      out_.piece = std::move(next.piece);
      out_.piece.is_last = uncopied_ == 0 && retry_.empty() && for_store_.empty() &&
                           std::ranges::none_of(reads_, &HolderRead::is_in_doubt);
      // Layers that have been announced must not be written again.
      if (out_.piece.is_last) rounds_ = max_rounds;
    }
    (*std::exchange(next_, std::nullopt))(std::exchange(out_, {}));
  }

  Offer take_ready() {
    Offer next = std::move(ready_.front());
    ready_.pop_front();
    uncopied_ -= next.piece.grant.items.size();
    return next;
  }

  void settle(const Item& item, Code code) {
    out_.settled.push_back(item);
    out_.codes.push_back(code);
  }

  // ---- What the reads report

  void skip_copy(std::span<const Item> items) override { uncopied_ -= items.size(); }
  void from_disk(const Item& item) override {
    if (!store_deadline_) out_.from_disk.push_back(item);
  }
  void offer(core::Piece piece, std::function<void()> copied) override {
    ready_.push_back({std::move(piece), std::move(copied)});
  }

  void conclude(std::span<const Item> items, const Status& status, NodeId holder) override {
    if (!status.message().empty()) out_.cause = status;
    const Code code = *route_.cache->epoch != request_.epoch ? Code::voided : status.code();
    const bool is_holders_fault = code == Code::miss || code == Code::unreachable ||
                                  code == Code::checksum_mismatch || code == Code::file_io_error;
    const bool may_retry = (is_holders_fault || code == Code::not_leader) && rounds_ != max_rounds;
    for (const Item& item : items) {
      // The store's miss must not hide why the item's holder has failed.
      if (store_deadline_ && code == Code::miss) {
        settle(item, last_failures_[core::index_of(items_, item)]);
        continue;
      }
      if (!may_retry) {
        settle(item, code);
        continue;
      }
      last_failures_[core::index_of(items_, item)] = is_holders_fault ? code : Code::unreachable;
      retry_.push_back(item);
      if (is_holders_fault) avoid_.insert(holder);
    }
  }

  // ---- Finding holders

  void seek() {
    ++rounds_;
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

  /// The leader need not be asked if the neighbours' indexes list every item.
  bool assign_to_neighbours(std::span<const Item> items) {
    const View pools = request_.route->view(request_.epoch, now());
    const auto holders = pools.holders(items, true);
    const auto is_neighbour = [&](View::Holder each) { return each != 0 && !pools.is_own(each); };
    if (!holders || !std::ranges::all_of(*holders, is_neighbour)) return false;
    std::vector<std::vector<Item>> wanted(pools.pools());
    for (std::size_t i = 0; i < items.size(); ++i) wanted[(*holders)[i] - 1].push_back(items[i]);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i].empty()) continue;
      const auto& pool = pools.pool(static_cast<View::Holder>(i + 1));
      reads_.push_back(read_neighbour(read_of({pool.node}, std::move(wanted[i])), pool));
    }
    uncopied_ += items.size();
    return true;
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
        if (!is_whole && found.has_store_node() && !request_.is_move) {
          store_node_ = messages::profile_of(found.store_node());
          for_store_.push_back(items[i]);
          continue;
        }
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
      if (wanted[i].empty()) continue;
      if (is_near(holders.nodes[i])) {
        reads_.push_back(read_neighbour(read_of(holders.nodes[i], std::move(wanted[i])), {}));
      } else {
        far.push_back({holders.nodes[i], std::move(wanted[i])});
      }
    }
    if (!far_items.empty()) reserve_copies(std::move(far_items), std::move(far));
  }

  void ask_store_node() {
    rounds_ = max_rounds;
    store_deadline_ = messages::store_deadline(now(), request_.deadline);
    reads_.clear();
    close_session();
    std::vector<Item> items = std::exchange(for_store_, {});
    std::ranges::sort(items, {}, core::position);
    out_.from_store = items;
    uncopied_ += items.size();
    if (is_near(store_node_)) {
      reads_.push_back(read_neighbour(read_of(store_node_, std::move(items)), {}));
    } else {
      reserve_copies(items, {{store_node_, items}});
    }
  }

  /// Without links, a node that seems to be elsewhere fails like a neighbour that cannot be mapped.
  [[nodiscard]] bool is_near(const core::cluster::Profile& node) const {
    return node.host == member().profile.host || !member().links;
  }

  // ---- Other hosts

  void reserve_copies(std::vector<Item> items, std::vector<FarSource> far) {
    // A move has reserved its items itself, and must evict nothing for them.
    if (!member().has_pool() || request_.is_move)
      return ask_for_permit(std::move(items), std::move(far));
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
             read_from(source, permitted);
           }
         });
  }

  void read_from(const FarSource& source, const pb::Permitted& permitted) {
    for (auto& share :
         core::shares_of(source.wanted, route_.cache->part_bytes,
                         request_.route->links_per_transfer(), core::least_link_share_bytes)) {
      reads_.push_back(
          read_over_link(read_of(source.node, std::move(share)),
                         {permitted.position(), permitted.digest(), buffers_, session_}));
    }
  }

  void close_session() {
    if (session_ != 0) tell(route_.cache->session, messages::abort_of(std::exchange(session_, 0)));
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
  std::vector<Item> for_store_;
  core::cluster::Profile store_node_;
  /// Set once the store is being asked.
  std::optional<core::Time> store_deadline_;

  /// A round ends when neither this actor nor a read has a request out, and no piece is left.
  std::size_t unanswered_ = 0;
  std::vector<std::unique_ptr<HolderRead>> reads_;
  /// The session in which this round's copies are reserved, or 0.
  core::WriteId session_ = 0;

  std::deque<Offer> ready_;
  /// What to call when the transfer has copied the piece that it has.
  std::function<void()> copying_;
  /// Items of this round that have neither failed nor been given to the transfer.
  std::size_t uncopied_ = 0;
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
