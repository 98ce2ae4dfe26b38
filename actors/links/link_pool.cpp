#include <list>
#include <map>
#include <random>
#include <set>

#include "actors/base/actor.hpp"
#include "actors/links/links.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::actors {
namespace {

using core::cluster::NodeId;

/// Links that this node keeps open without using them, and for how long at least.
constexpr std::size_t max_idle_links = 64;
constexpr Duration idle_link_time = std::chrono::seconds(10);
/// Two nodes can connect over RDMA only 65,535 times.
constexpr Duration idle_rdma_link_time = std::chrono::hours(1);
/// Writes may have to wait for room, so they leave half of the links to a node to reads.
constexpr std::size_t max_writes_per_node = core::max_links_per_node / 2;
/// A link whose other end is busy moves nothing, and does not count towards those limits. This one
/// holds for all links to a node.
constexpr std::size_t max_links_with_held_up = 4 * core::max_links_per_node;
/// Links from one node, and from all. The end of a link that was given up may be late to arrive.
constexpr std::size_t max_servers_per_node = 2 * max_links_with_held_up;
constexpr std::size_t max_servers = 4096;
/// A notice is dropped if so many requests are waiting for a link to its node.
constexpr std::size_t max_waiting_before_notice = 256;
/// An open ends well within so many timeouts, unless a lack of memory has cost its answer.
constexpr int open_lost_after_timeouts = 32;
constexpr std::size_t probe_bytes = 1_MiB;

/// Gives a callback for `Streams`, which passes its result on to the pool.
core::link::Streams::Opened report_streams(messages::LinkPoolActor pool, NodeId node,
                                           core::Time began) {
  using StreamPointer = std::unique_ptr<core::link::Stream>;
  return [pool = std::move(pool), node, began](Result<StreamPointer> stream) {
    tell(pool, messages::StreamOpened{node, stream.status(),
                                      std::make_shared<StreamPointer>(std::move(*stream)), began});
  };
}

/// Opens links to other nodes on demand, hands each to one request at a time, and keeps some open
/// in between. It also starts a server for each link that another node opens.
///
/// A node can be in the cluster while no link to it works. Requests for that node then fail at
/// once, for as long as it took to find that out.
class LinkPool final : public Actor<messages::LinkPoolActor> {
 public:
  LinkPool(caf::actor_config& config, LinkSetup setup)
      : Actor(config, "link_pool"), setup_(std::make_shared<const LinkSetup>(std::move(setup))) {}

  void on(messages::TakeLink& request, const Reply<messages::TakenLink>& answer) {
    take(
        request.node, request.ticket,
        [answer](const Status& status, const OpenLink& link) {
          answer({status.code(), status.message(), link.actor});
        },
        request.is_for_write);
  }

  void on(messages::ReturnLink notice) {
    const auto found = peers_.find(notice.node);
    if (found == peers_.end()) return;
    Peer& peer = found->second;
    std::erase_if(peer.waiting, [&](const Waiter& each) { return each.ticket == notice.ticket; });
    if (auto returned = peer.taken.extract(notice.ticket)) {
      if (notice.is_idle && !returned.mapped().has_failed) {
        keep_idle(peer, std::move(returned.mapped()));
      } else {
        tell_to_exit(returned.mapped().actor);
      }
    }
    serve(notice.node, peer);
  }

  void on(messages::Notify& order) {
    if (peers_[order.node.id].waiting.size() >= max_waiting_before_notice) return;
    const messages::ReturnLink back{order.node.id, own_ticket(), true};
    take(order.node, back.ticket,
         [this, back, frame = std::move(order.frame)](const Status& status, const OpenLink& link) {
           if (status) ask(link.actor, messages::Say{frame}, [this, back](pb::Done&) { on(back); });
         });
  }

  void on(const messages::Probe& request, const Reply<messages::Probed>& answer) {
    const messages::ReturnLink back{request.node.id, own_ticket(), false};
    take(request.node, back.ticket, [=, this](const Status& status, const OpenLink& link) {
      status ? probe(link, back, answer) : answer({status.code(), status.message()});
    });
  }

  void on(messages::ServeLinks& servers) { servers_ = std::move(servers); }

  void on(messages::StreamOpened& notice) {
    if (notice.node == 0) return accept(std::move(*notice.stream));
    Peer& peer = peers_[notice.node];
    peer.opening.extract(notice.began);
    if (notice.status) {
      const core::link::Stream& stream = **notice.stream;
      OpenLink link{++last_id_, {}, stream.path(), stream.address()};
      link.actor = spawn_link(system(), {setup_, handle(), link.id, std::move(*notice.stream)});
      keep_idle(peer, std::move(link));
      peer.failure = {};
      peer.fails_until = core::Time::min();
    } else {
      give_up(peer, {Code::unreachable, notice.status.message()}, now() - notice.began);
    }
    serve(notice.node, peer, notice.status.ok());
  }

  void on(const messages::LinkEnded& notice) {
    const auto is_ended = [&](const auto& link) { return link.id == notice.link; };
    std::erase_if(served_[notice.node], is_ended);
    if (served_[notice.node].empty()) served_.erase(notice.node);
    const auto found = peers_.find(notice.node);
    if (found == peers_.end()) return;
    Peer& peer = found->second;
    close_idle(peer, is_ended);
    for (auto& [ticket, link] : peer.taken) link.has_failed = link.has_failed || is_ended(link);
    if (!notice.silence) return;
    give_up(peer, *notice.silence, setup_->timeout);
    close_idle(peer, [](const OpenLink&) { return true; });
    fail_waiting(peer, peer.failure);
  }

  void on(messages::LinkHeldUp notice) {
    Peer& peer = peers_[notice.node];
    for (auto& [ticket, link] : peer.taken)
      link.is_held_up = link.is_held_up || link.id == notice.link;
    serve(notice.node, peer);
  }

  void on(messages::CloseLinksTo order) {
    if (const auto servers = served_.extract(order.node)) {
      for (const Server& server : servers.mapped()) tell_to_exit(server.actor);
    }
    const auto found = peers_.find(order.node);
    if (found == peers_.end()) return;
    Peer& peer = found->second;
    close_idle(peer, [](const OpenLink&) { return true; });
    for (auto& [ticket, link] : peer.taken) {
      link.has_failed = true;
      tell(link.actor, messages::HangUp{});
    }
    fail_waiting(peer, core::explained(Code::unreachable));
  }

  void on(messages::Tick) {
    for (auto& [node, peer] : peers_) {
      const auto is_lost = [this](core::Time began) {
        return began + open_lost_after_timeouts * setup_->timeout <= now();
      };
      if (std::erase_if(peer.opening, is_lost) != 0) serve(node, peer);
      close_idle(peer, [this](const OpenLink& link) {
        const bool is_rdma = link.path == core::link::Path::rdma;
        return link.idle_since + (is_rdma ? idle_rdma_link_time : idle_link_time) <= now();
      });
    }
    std::erase_if(peers_, [this](const auto& each) {
      const Peer& peer = each.second;
      return peer.links() == 0 && peer.waiting.empty() && peer.fails_until <= now();
    });
    if (!peers_.empty()) tick_by(now() + idle_link_time);
  }

 private:
  struct OpenLink {
    std::uint64_t id = 0;
    messages::LinkActor actor{};
    core::link::Path path = core::link::Path::tls;
    std::string address{};
    core::Time idle_since{};
    bool has_failed = false;
    /// These two are about the request that has taken it.
    bool is_for_write = false;
    bool is_held_up = false;
  };
  using Taken = std::function<void(const Status&, const OpenLink&)>;

  struct Waiter {
    std::uint64_t ticket = 0;
    Taken then;
    bool is_for_write = false;
  };

  struct Peer {
    [[nodiscard]] std::size_t links() const { return idle.size() + taken.size() + opening.size(); }

    std::string address;
    /// A link to a node on this host carries only notices.
    bool is_neighbour = false;
    /// The one that was used last comes last.
    std::vector<OpenLink> idle;
    std::map<std::uint64_t, OpenLink> taken;
    /// When each open that is under way began.
    std::multiset<core::Time> opening;
    std::list<Waiter> waiting;
    /// Why no link works, until one has been opened again.
    Status failure;
    core::Time fails_until = core::Time::min();
  };

  struct Server {
    std::uint64_t id = 0;
    messages::LinkServerActor actor;
  };

  void on_exit() override {
    for (auto& [node, peer] : std::exchange(peers_, {})) {
      for (const OpenLink& link : peer.idle) tell_to_exit(link.actor);
      for (const auto& [ticket, link] : peer.taken) tell_to_exit(link.actor);
    }
    for (const auto& [node, servers] : std::exchange(served_, {})) {
      for (const Server& server : servers) tell_to_exit(server.actor);
    }
    servers_ = {};
    setup_ = nullptr;
  }

  /// Other actors' tickets are the node's fresh ids, which stay far below these.
  std::uint64_t own_ticket() { return ~++last_id_; }

  // ---- Links to other nodes

  void take(const core::cluster::Profile& node, std::uint64_t ticket, Taken then,
            bool is_for_write = false) {
    Peer& peer = peers_[node.id];
    peer.address = node.address;
    peer.is_neighbour = node.host == setup_->host;
    peer.waiting.push_back({ticket, std::move(then), is_for_write});
    serve(node.id, peer);
    tick_by(now() + idle_link_time);
  }

  /// Hands out idle links, oldest request first, and opens one for each further request that is
  /// within the limits.
  void serve(NodeId node, Peer& peer, bool may_open = true) {
    std::size_t moving = 0;
    std::size_t writes = 0;
    for (const auto& [ticket, link] : peer.taken) {
      moving += link.is_held_up ? 0 : 1;
      writes += link.is_for_write && !link.is_held_up ? 1 : 0;
    }
    std::size_t lacking = 0;
    for (auto next = peer.waiting.begin();
         next != peer.waiting.end() && moving < core::max_links_per_node;) {
      const auto waiter = next++;
      if (waiter->is_for_write && writes >= max_writes_per_node) continue;
      ++moving;
      writes += waiter->is_for_write ? 1 : 0;
      if (peer.idle.empty()) {
        ++lacking;
      } else {
        hand_out(peer, *waiter);
        peer.waiting.erase(waiter);
      }
    }
    if (!may_open || now() < peer.fails_until) {
      if (peer.taken.empty()) fail_waiting(peer, peer.failure);
      return;
    }
    // Handshakes that run together end together, so the first link is opened alone, and each
    // working one allows one more.
    const std::size_t at_once =
        std::clamp<std::size_t>(peer.idle.size() + peer.taken.size(), 1, core::max_links_per_node);
    while (peer.opening.size() < std::min(lacking, at_once) &&
           peer.links() < max_links_with_held_up) {
      const core::Time began = *peer.opening.insert(now());
      setup_->streams->open(node, peer.address, report_streams(handle(), node, began));
    }
  }

  void hand_out(Peer& peer, const Waiter& waiter) {
    OpenLink& link = peer.taken[waiter.ticket] = std::move(peer.idle.back());
    peer.idle.pop_back();
    --idle_links_;
    link.is_for_write = waiter.is_for_write;
    link.is_held_up = false;
    waiter.then({}, link);
  }

  void give_up(Peer& peer, Status why, Duration pause) {
    if (peer.failure && !peer.is_neighbour) {
      setup_->warn("blocks cannot move between hosts: " + why.message());
    }
    peer.failure = std::move(why);
    peer.fails_until = now() + std::min(pause, setup_->timeout);
  }

  static void fail_waiting(Peer& peer, const Status& why) {
    for (const Waiter& waiter : std::exchange(peer.waiting, {})) waiter.then(why, {});
  }

  void keep_idle(Peer& peer, OpenLink link) {
    if (idle_links_ >= max_idle_links) close_longest_idle();
    link.idle_since = now();
    peer.idle.push_back(std::move(link));
    ++idle_links_;
  }

  void close_longest_idle() {
    const auto since = [](const auto& each) {
      return each.second.idle.empty() ? core::Time::max() : each.second.idle.front().idle_since;
    };
    Peer& peer = std::ranges::min_element(peers_, {}, since)->second;
    close_idle(peer, [id = peer.idle.front().id](const OpenLink& link) { return link.id == id; });
  }

  void close_idle(Peer& peer, absl::FunctionRef<bool(const OpenLink&)> is_chosen) {
    idle_links_ -= std::erase_if(peer.idle, [&](const OpenLink& link) {
      if (is_chosen(link)) tell_to_exit(link.actor);
      return is_chosen(link);
    });
  }

  void probe(const OpenLink& link, messages::ReturnLink back,
             const Reply<messages::Probed>& answer) {
    pb::Frame frame;
    frame.mutable_probe()->resize(probe_bytes);
    std::ranges::generate(*frame.mutable_probe(), std::minstd_rand(link.id));
    tell(link.actor, messages::Say{frame});
    ask(link.actor, messages::Hear{}, [=, this](const messages::Heard& heard) {
      on(back);
      if (heard.code != Code::ok) return answer({heard.code, heard.cause});
      if (heard.frame.probe() == frame.probe())
        return answer({Code::ok, {}, link.path, link.address});
      answer({Code::checksum_mismatch, "other bytes have come back from " + link.address});
    });
  }

  // ---- Links from other nodes

  void accept(std::unique_ptr<core::link::Stream> stream) {
    std::size_t all = 0;
    for (const auto& [node, servers] : served_) all += servers.size();
    if (all >= max_servers || !servers_.membership) return;
    std::vector<Server>& servers = served_[stream->peer()];
    if (servers.size() == max_servers_per_node) {
      tell_to_exit(servers.front().actor);
      servers.erase(servers.begin());
    }
    const std::uint64_t id = ++last_id_;
    servers.push_back(
        {id, spawn_link_server(system(), {setup_, handle(), id, std::move(stream)}, servers_)});
  }

  std::shared_ptr<const LinkSetup> setup_;
  messages::ServeLinks servers_;
  std::map<NodeId, Peer> peers_;
  /// The oldest comes first.
  std::map<NodeId, std::vector<Server>> served_;
  std::size_t idle_links_ = 0;
  std::uint64_t last_id_ = 0;
};

}  // namespace

messages::LinkPoolActor spawn_link_pool(caf::actor_system& system, LinkSetup setup) {
  const std::shared_ptr<core::link::Streams> streams = setup.streams;
  const messages::LinkPoolActor pool =
      spawn<LinkPool>(system, Placement::scheduler, std::move(setup));
  streams->accept(report_streams(pool, 0, {}));
  return pool;
}

}  // namespace kvactor::actors
