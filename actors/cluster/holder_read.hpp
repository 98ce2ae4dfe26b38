#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "messages/steps.hpp"

namespace kvactor::actors {

/// Some items of a load, on their way from one holder. It works in the turns of the load's
/// borrower, and must not be destroyed before it is over, unless that has ended.
class HolderRead {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;

    /// The items need no copy by the transfer: they have failed, or are in place already. Every
    /// item is given either to this function or to `offer`.
    virtual void skip_copy(std::span<const core::Item> items) = 0;
    /// Calls `copied` once the transfer has copied the piece.
    virtual void offer(core::Piece piece, std::function<void()> copied) = 0;
    /// What has become of items. Another holder may be asked for those that have failed.
    virtual void conclude(std::span<const core::Item> items, const Status& status,
                          core::cluster::NodeId holder) = 0;
    /// The holder has read this item from its disk.
    virtual void from_disk(const core::Item& item) = 0;
    /// Called last in each turn in which the read has done anything.
    virtual void advance() = 0;
  };

  struct Setup {
    ActorBase& borrower;
    Listener& listener;
    const TransferRequest& request;
    core::cluster::Profile holder;
    std::vector<core::Item> items;
    /// If set, the holder has none of the items yet, and reads them from its store until then.
    std::optional<core::Time> store_deadline{};
  };

  HolderRead(const HolderRead&) = delete;
  HolderRead& operator=(const HolderRead&) = delete;
  virtual ~HolderRead() = default;

  /// A read that is not over has a request out, or waits for one of its pieces to be copied.
  [[nodiscard]] bool has_requests_out() const { return unanswered_ != 0; }
  /// Whether a piece that has been copied may turn out to be bad.
  [[nodiscard]] virtual bool is_in_doubt() const { return false; }

 protected:
  explicit HolderRead(Setup setup) : setup_(std::move(setup)) {}

  [[nodiscard]] const core::cluster::Profile& holder() const { return setup_.holder; }
  [[nodiscard]] std::span<const core::Item> items() const { return setup_.items; }
  /// For a `pb::Lend` or a `pb::Read`.
  template <class Message>
  void set_store_time(Message& message) const {
    if (setup_.store_deadline) message.set_store_time_ns((*setup_.store_deadline - now()).count());
  }
  [[nodiscard]] const TransferRequest& request() const { return setup_.request; }
  [[nodiscard]] const ClusterRoute& cluster() const { return *request().route->cluster; }
  [[nodiscard]] const Member& member() const { return *cluster().member; }
  [[nodiscard]] Listener& listener() const { return setup_.listener; }
  [[nodiscard]] core::Time now() const { return setup_.borrower.now(); }
  [[nodiscard]] pb::Context to_holder() const {
    return cluster().to_node(request().owner->context(), holder().id);
  }

  /// `ask`, and then whatever the answer has made possible.
  template <class Receiver, class Message, class Then>
  void step(const Receiver& receiver, Message message, Then then,
            core::SpanPointer span = nullptr) {
    ++unanswered_;
    setup_.borrower.ask(
        receiver, std::move(message),
        [this, then = std::move(then)](ReplyTo<Message>& answer) mutable {
          --unanswered_;
          then(answer);
          listener().advance();
        },
        std::move(span));
  }

  void fail(std::span<const core::Item> failed, const Status& why) const {
    listener().skip_copy(failed);
    listener().conclude(failed, why, holder().id);
  }

  void conclude_each(std::span<const core::Item> ended, std::span<const Code> codes) const {
    for (std::size_t i = 0; i < ended.size(); ++i) {
      listener().conclude(ended.subspan(i, 1), {codes[i], {}}, holder().id);
    }
  }

  /// Takes the holder's codes for the leading items of `asked`, and returns those that it has.
  template <class Answer>
  std::vector<core::Item> sort_out(std::span<const core::Item> asked, const Answer& answer) const {
    const std::vector<Code> codes = messages::codes_of(answer);
    std::vector<core::Item> found;
    for (std::size_t i = 0; i < codes.size(); ++i) {
      if (codes[i] != Code::ok) {
        fail(asked.subspan(i, 1), {codes[i], {}});
        continue;
      }
      found.push_back(asked[i]);
      if (i < answer.from_disk().size() && answer.from_disk()[i] != 0)
        listener().from_disk(asked[i]);
    }
    return found;
  }

 private:
  const Setup setup_;
  std::size_t unanswered_ = 0;
};

/// Borrows from a holder on this host, and offers that node's own memory. `pool` is mapped on need.
std::unique_ptr<HolderRead> read_neighbour(HolderRead::Setup setup,
                                           core::shared_index::MappedPool pool);

struct LinkTerms {
  /// The reader's position, which the holder must have come to, and its digest.
  pb::Position position;
  std::uint64_t digest = 0;
  /// Null if the link must not write to the caller's buffers.
  std::shared_ptr<core::BufferAccess> buffers;
  /// The session in which copies of the items are reserved, or 0 to keep none.
  core::WriteId copies = 0;
};

/// Asks a holder on another host, over one link.
std::unique_ptr<HolderRead> read_over_link(HolderRead::Setup setup, LinkTerms terms);

}  // namespace kvactor::actors
