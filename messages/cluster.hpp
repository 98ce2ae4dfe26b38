#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/cluster/circle.hpp"
#include "core/cluster/devices.hpp"
#include "core/eviction/use_log.hpp"
#include "core/model/limits.hpp"
#include "core/shared_index/neighbours.hpp"
#include "core/transfer/provider.hpp"
#include "messages/cluster_wire.hpp"
#include "messages/cluster_worker.hpp"
#include "messages/interfaces.hpp"
#include "messages/links.hpp"

// The actors of a cluster, and their messages that never leave the process.

namespace kvactor::messages {

template <class... Requests>
using AnswersAll = caf::typed_actor<Answers<Requests>...>;

/// The one message between nodes that carries a handle: the actor that the leader's requests go to.
struct Join {
  using Reply = pb::Done;

  pb::Join body;
  caf::strong_actor_ptr membership;
};

/// What the leader passes from one node to another.
template <class Base>
using WithPassed = typename Base::template extend<
    Answers<pb::Ping>, Answers<pb::Protect>, Answers<pb::Served>, Answers<pb::Flush>,
    Answers<pb::Lend>, Answers<pb::Return>, Answers<pb::Claim>, Answers<pb::Filled>,
    Answers<pb::Finish>, Answers<pb::Abort>, Answers<pb::Found>, Answers<pb::AskSlots>,
    Answers<pb::SlotsFilled>, Answers<pb::ReturnSlots>, Answers<pb::Adopt>, Answers<pb::Adopted>,
    Answers<pb::Retain>, Answers<pb::FindStored>>;

/// A node, as its leader sees it: the way to its meta lookup, session, storage, lender and grantor.
using RemoteNode =
    WithPassed<AnswersAll<pb::Roster, pb::Offer, pb::Dismiss, pb::Sync, pb::Poll, pb::WriteMarker>>;

/// The leader, as a node sees it: the meta lookup actor of the whole cluster.
using RemoteLeader =
    WithPassed<AnswersAll<pb::Leave, pb::Attach, pb::Announce, pb::Lookup, pb::Seek, pb::Reserve,
                          pb::Unreserve, pb::Remove, pb::Reset, pb::Serve, pb::Poll, pb::Forget,
                          pb::Usage, pb::FindHome, pb::ApplyMarkers, Join>>;

// ---- Peers

/// From a peer actor, once for each link, unless the link was taken from it first.
struct LinkLost {
  std::uint64_t link = 0;
  /// Otherwise the link was closed or refused.
  bool was_silent = false;
};

/// Gives a peer actor its link, in place of any that it had.
template <class Remote>
struct Connect {
  Remote remote;
  std::uint64_t link = 0;
  caf::typed_actor<caf::reacts_to<LinkLost>> owner;
};
struct Disconnect {};

template <class Remote>
using PeerActor =
    typename Remote::template extend<caf::reacts_to<Connect<Remote>>, caf::reacts_to<Disconnect>,
                                     caf::reacts_to<Tick>>;
using LeaderPeer = PeerActor<RemoteLeader>;
using NodePeer = PeerActor<RemoteNode>;

// ---- The leader

struct Lead {
  bool leads = false;
  /// See `Leadership::is_held`.
  std::function<bool()> is_held{};
};

/// From the leader to itself: it is time to send every node the roster.
struct SendRoster {};

/// From the leader to itself: it is time to try the records again that could not be used.
struct RetryRecords {};

using LeaderActor =
    RemoteLeader::extend<caf::reacts_to<Lead>, caf::reacts_to<LinkLost>, caf::reacts_to<SendRoster>,
                         caf::reacts_to<RetryRecords>, caf::reacts_to<Tick>>;

// ---- A node's meta lookup actors

struct Linked {
  enum class State : std::uint8_t { joined, lost, closing };
  State state = State::lost;
  /// For a link that is lost: until when no removal can be `ok` without this node.
  core::Time grace_until = core::Time::min();
};

/// Whether a caller on this node has the cache open.
struct Used {
  bool is_used = false;
};

using MemberLookupActor =
    MetaLookupActor::extend<caf::reacts_to<Linked>, caf::reacts_to<Used>, Answers<pb::Sync>,
                            Answers<pb::Seek>, Answers<pb::FindHome>, Answers<pb::Admit>,
                            Answers<pb::Permit>, Answers<pb::Await>, Answers<pb::FindStored>,
                            caf::reacts_to<Tick>>;

/// What a cache's meta lookup actor shares with the calls that read neighbours' indexes.
struct NeighbourReads {
  /// See `core::shared_index::View::Setup`.
  std::atomic<std::uint64_t> position = 0;
  /// What calls have found on other nodes, and this node's requests, until the others are told. A
  /// tick makes the actor tell them.
  core::UseLog uses{2 * core::batch_items};
  /// Only the actor uses this, and only on a node with a pool.
  core::cluster::ChainHolders holders;
};

/// A cache as the cluster's actors know it.
struct SharedCache {
  Key identity;
  core::CacheId id = 0;
  std::vector<std::uint64_t> part_bytes;
  std::shared_ptr<const std::atomic<std::uint64_t>> epoch;
  MemberLookupActor meta_lookup;
  SessionActor session;
  std::shared_ptr<NeighbourReads> neighbour_reads;
};
using CachePointer = std::shared_ptr<const SharedCache>;

// ---- Membership

struct Share {
  CachePointer cache;
};

/// Closes a cache that nothing on this node uses. Answered when its actors have ended, and storage
/// has let go of it.
struct Unshare {
  using Reply = pb::Done;

  CachePointer cache;
};

struct Mapped {
  /// Its memory is null if the pool could not be mapped.
  core::shared_index::MappedPool pool;
};

/// Asks for the pool of a node on this host.
struct MapPool {
  using Reply = Mapped;

  core::cluster::NodeId node = 0;
};

/// Lets go of this mapping and makes another, so that the pool's owner takes back its slots.
struct Remap {
  core::cluster::NodeId node = 0;
  std::uint64_t mapping = 0;
};

/// Answered once the node has mapped the neighbours' pools that the leader lists, or has failed to.
/// A node without a leader answers at once.
struct AwaitPools {
  using Reply = pb::Done;
};

/// Answered when the node has joined. After the timeout, the reply says why it has not.
struct AwaitLeader {
  using Reply = pb::Done;

  Duration timeout{};
};

/// Answered when the node has left the cluster for good.
struct Depart {
  using Reply = pb::Done;
};

/// Comes four times in each `timeouts.peer`.
struct Beat {};

/// From the membership actor to itself, soon after a failure to join.
struct RetryElection {};

/// The result of `Network::elect`.
struct Elected {
  Result<core::cluster::Leadership> leadership;
};

/// The result of `Network::connect`.
struct Connected {
  std::string address;
  Result<caf::strong_actor_ptr> leader;
};

/// The result of `Network::map_pool`.
struct PoolMapped {
  core::cluster::NodeId node = 0;
  Result<core::shared_index::MappedPool> pool;
};

/// From the membership actor to itself: let go of this node's pool, unless a roster lists the node.
struct UnmapIfAbsent {
  core::cluster::NodeId node = 0;
};

/// From this node's leader actor, which has given the other node up.
struct CloseLinks {
  caf::node_id node;
};

struct FoundCache {
  /// Null if the node does not have it open.
  CachePointer cache;
};

struct FindCache {
  using Reply = FoundCache;

  Key identity;
};

/// A request that a link server has received, to be treated like one that the leader has passed on.
template <class Request>
struct FromLink {
  using Reply = ReplyTo<Request>;

  Request request;
};

using MembershipActor = RemoteNode::extend<
    Answers<FindCache>, Answers<FromLink<pb::AskSlots>>, Answers<FromLink<pb::SlotsFilled>>,
    Answers<FromLink<pb::ReturnSlots>>, Answers<FromLink<pb::Found>>,
    Answers<FromLink<pb::Protect>>, Answers<FromLink<pb::Served>>, Answers<FromLink<pb::Adopt>>,
    Answers<FromLink<pb::Adopted>>, caf::reacts_to<Share>, Answers<Unshare>, Answers<MapPool>,
    Answers<AwaitPools>, caf::reacts_to<Remap>, Answers<AwaitLeader>, Answers<Depart>,
    caf::reacts_to<Beat>, caf::reacts_to<RetryElection>, caf::reacts_to<Elected>,
    caf::reacts_to<Connected>, caf::reacts_to<LinkLost>, caf::reacts_to<CloseLinks>,
    caf::reacts_to<PoolMapped>, caf::reacts_to<UnmapIfAbsent>, caf::reacts_to<CacheOpened>,
    caf::reacts_to<Tick>>;

// ---- The lender

struct Borrow {
  using Reply = pb::Lent;

  CachePointer cache;
  pb::Lend request;
  /// Set by a link server, with the reader's position. The lender describes the blocks in it. Such
  /// a loan ends only with `EndLinkLoan`.
  core::link::PayloadPointer payload{};
  pb::Position position{};
};

/// The link no longer reads the loan's slots. The payload is null unless the loan was answered.
struct EndLinkLoan {
  core::cluster::NodeId node = 0;
  std::uint64_t loan = 0;
  core::link::PayloadPointer payload{};
};

/// Ends the loans to a node, or to all, apart from firm ones and those on links. For the grantor,
/// it ends their reservations.
struct Recall {
  std::optional<core::cluster::NodeId> node;
};

/// See `Network::watch_mappings`.
struct MappingChanged {
  std::uint64_t mapping = 0;
  bool is_open = false;
};

using LenderActor =
    caf::typed_actor<Answers<Borrow>, caf::reacts_to<EndLinkLoan>, caf::reacts_to<MappingChanged>,
                     Answers<pb::Return>, caf::reacts_to<Recall>, caf::reacts_to<Tick>>;

// ---- The grantor

struct GrantSlots {
  using Reply = pb::Granted;

  CachePointer cache;
  pb::AskSlots request;
};

using GrantorActor =
    caf::typed_actor<Answers<GrantSlots>, Answers<pb::SlotsFilled>, Answers<pb::ReturnSlots>,
                     caf::reacts_to<MappingChanged>, caf::reacts_to<Recall>, caf::reacts_to<Tick>>;

// ---- Moves to other nodes' free room

using DonorActor =
    caf::typed_actor<caf::reacts_to<Crowded>, caf::reacts_to<pb::Adopted>, caf::reacts_to<Tick>>;

/// From the adopter's transfer, which has ended with a code for each item.
struct MoveWasRead {
  core::WriteId write = 0;
  std::vector<Code> codes;
};

/// It answers `pb::Adopt` when the move is over.
using AdopterActor = caf::typed_actor<Answers<pb::Adopt>, caf::reacts_to<MoveWasRead>,
                                      caf::reacts_to<Recall>, caf::reacts_to<Tick>>;

// ---- The link pool

/// Names the actors that serve other nodes' requests. No stream is accepted before this.
struct ServeLinks {
  MembershipActor membership;
  LenderActor lender;
};

using LinkPoolActor =
    caf::typed_actor<Answers<TakeLink>, caf::reacts_to<ReturnLink>, caf::reacts_to<Notify>,
                     Answers<Probe>, caf::reacts_to<StreamOpened>, caf::reacts_to<LinkEnded>,
                     caf::reacts_to<LinkHeldUp>, caf::reacts_to<CloseLinksTo>,
                     caf::reacts_to<ServeLinks>, caf::reacts_to<Tick>>;

// ---- A load's borrower

struct Borrowed {
  Code code = Code::ok;
  /// Items whose fate is now known, and a code for each.
  std::vector<core::Item> settled{};
  std::vector<Code> codes{};
  bool has_more = false;
  /// What to copy next, if it has any items.
  core::Piece piece{};
  /// Items that their holders have read from disk. None is settled by an earlier reply.
  std::vector<core::Item> from_disk{};
  /// Items that are being asked of the store. None is settled by an earlier reply.
  std::vector<core::Item> from_store{};
  /// Why a holder has failed, if that is known.
  Status cause{};
};

/// Asks for the next blocks, and says that the last ones have been copied.
struct Next {
  using Reply = Borrowed;
};

using BorrowerActor = caf::typed_actor<Answers<Next>>;

}  // namespace kvactor::messages
