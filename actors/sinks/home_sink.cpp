#include "actors/sinks/home_write.hpp"
#include "actors/sinks/sinks.hpp"
#include "actors/sinks/slot_writer.hpp"
#include "core/pool/item_lists.hpp"

namespace kvactor::actors {
namespace {

/// A save looks for another home this often if its home is lost before it has granted anything.
constexpr int most_homes = 3;

/// Saves for a node without a pool. It finds the chain's home, and writes there.
class HomeSink final : public core::Sink {
 public:
  HomeSink(Transfer& transfer, core::Assignment& assignment)
      : transfer_(transfer),
        assignment_(assignment),
        cluster_(*transfer.route().cluster),
        expiry_(transfer.request().deadline + session_grace),
        unplaced_(assignment.items()) {}

  void start() override {
    if (!transfer_.request().session) return choose_home();
    claim_in_session(transfer_, unplaced_, [this](const pb::Claimed& claimed) {
      if (const Code code = messages::code_in(claimed); code != Code::ok)
        return assignment_.fail(code);
      expiry_ = core::deadline_after(transfer_.now(), Duration(claimed.expiry_ns()));
      unplaced_ = settle_unwanted(assignment_, unplaced_, messages::codes_of(claimed));
      unplaced_.empty() ? assignment_.done() : choose_home();
    });
  }

  /// Only a write that runs alone offers pieces.
  void copied(core::Piece piece) override { writes_.back()->copied(std::move(piece)); }

 private:
  /// If the cluster has only one pool, nobody needs to be asked where the home is.
  void choose_home() {
    const Member& member = *cluster_.member;
    const auto view = transfer_.route().view(transfer_.request().epoch, transfer_.now());
    if (view.pools() == 1 && view.is_whole()) return write_to_neighbour(view.pool(1));
    const auto pools = member.pools->all(transfer_.now(), 2);
    const bool is_known = pools.size() == 1 && pools[0].host != member.profile.host &&
                          cluster_.cache->neighbour_reads->position != 0;
    is_known ? write_over_links(pools[0]) : find_home();
  }

  void find_home() {
    auto query = messages::make<pb::FindHome>(transfer_.request_context());
    query.set_chain(ClusterRoute::digest_of(*transfer_.request().selection));
    transfer_.ask(cluster_.cache->meta_lookup, std::move(query), [this](const pb::Holders& found) {
      if (const Status status = messages::status_of(found); !status) return fail(status);
      if (found.nodes_size() != 1) return fail(messages::malformed());
      const core::cluster::Profile home = messages::profile_of(found.nodes(0));
      if (home.host != cluster_.member->profile.host) return write_over_links(home);
      transfer_.ask(cluster_.membership, messages::MapPool{home.id},
                    [this](const messages::Mapped& mapped) {
                      if (mapped.pool.memory) return write_to_neighbour(mapped.pool);
                      retry({Code::unreachable,
                             "the pool of the node on this host that keeps "
                             "these blocks could not be mapped"});
                    });
    });
  }

  HomeWrite::Setup setup_for(core::cluster::Profile home, std::vector<core::Item> items) {
    ++running_;
    return {transfer_,        assignment_, std::move(home),
            std::move(items), expiry_,     std::bind_front(&HomeSink::ended, this)};
  }

  void write_to_neighbour(const core::shared_index::MappedPool& pool) {
    writes_.push_back(neighbour_write(setup_for({pool.node}, std::exchange(unplaced_, {})), pool));
    writes_.back()->start();
  }

  /// A long save takes several links. One that may not fit takes one, so that its leading blocks
  /// get the room.
  void write_over_links(const core::cluster::Profile& home) {
    const std::vector<std::uint64_t>& parts = cluster_.cache->part_bytes;
    const bool may_split = transfer_.buffer_access() && transfer_.request().may_wait &&
                           transfer_.request().selection->total_bytes() <= home.pool_bytes / 2;
    const std::size_t links = may_split ? transfer_.route().links_per_transfer() : 1;
    const std::size_t first = writes_.size();
    for (auto& share : core::shares_of(std::exchange(unplaced_, {}), parts, links,
                                       core::least_link_share_bytes)) {
      writes_.push_back(link_write(setup_for(home, std::move(share))));
    }
    for (std::size_t i = first, end = writes_.size(); i < end; ++i) writes_[i]->start();
  }

  void ended(const Status& status, const std::vector<core::Item>& retried) {
    unplaced_.insert(unplaced_.end(), retried.begin(), retried.end());
    if (!status) (retried.empty() ? failure_ : loss_) = status;
    if (--running_ != 0) return;
    if (!failure_) return fail(failure_);
    if (unplaced_.empty()) return assignment_.done();
    std::ranges::sort(unplaced_, {}, core::position);
    retry(loss_);
  }

  void retry(const Status& why) { ++homes_ < most_homes ? find_home() : fail(why); }

  void fail(const Status& why) {
    if (!why.message().empty()) transfer_.explain(why);
    assignment_.fail(why.code());
  }

  Transfer& transfer_;
  core::Assignment& assignment_;
  const ClusterRoute& cluster_;
  core::Time expiry_;
  /// The items that no write has.
  std::vector<core::Item> unplaced_;
  /// Those that have ended stay, since each is still on the stack when it says so.
  std::vector<std::unique_ptr<HomeWrite>> writes_;
  std::size_t running_ = 0;
  int homes_ = 0;
  /// Why a write has failed for good, and why the last home was lost.
  Status failure_;
  Status loss_;
};

}  // namespace

std::unique_ptr<core::Sink> home_sink(Transfer& transfer, core::Assignment& assignment) {
  return std::make_unique<HomeSink>(transfer, assignment);
}

}  // namespace kvactor::actors
