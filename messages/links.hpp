#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "core/cluster/node.hpp"
#include "core/link/payload.hpp"
#include "core/link/streams.hpp"
#include "messages/link.pb.h"
#include "messages/local.hpp"
#include "messages/typed.hpp"

// The actors of the direct links between hosts, and their messages.

namespace kvactor::messages {

// ---- Both ends of a link

/// From a link's stream: it can be read, or else written.
struct StreamReady {
  bool is_readable = false;
};

/// Ends a link, and resets its stream.
struct HangUp {};

using LinkServerActor =
    caf::typed_actor<caf::reacts_to<StreamReady>, caf::reacts_to<HangUp>, caf::reacts_to<Tick>>;

// ---- The end that has opened it

/// Sends a message, a payload or both. Answered when the stream has taken them.
struct Say {
  using Reply = pb::Done;

  pb::Frame frame{};
  core::link::PayloadPointer payload{};
};

struct Heard {
  Code code = Code::ok;
  /// For a failure: its cause, with the other node's address.
  std::string cause{};
  pb::Frame frame{};
};

/// Asks for the other end's next message. It fails if that end is silent for `timeouts.peer`.
struct Hear {
  using Reply = Heard;
};

/// Receives some of the bytes that follow a window's message. It fails like `Hear`. Damaged bytes
/// are no failure of the link's, and show in the payload.
struct Fill {
  using Reply = pb::Done;

  core::link::PayloadPointer payload;
  bool ends_window = true;
};

/// Reads what has arrived, before the stream's thread has said that anything has.
struct LookAtStream {
  /// Its sender can tell by this whether the link has had the message.
  std::shared_ptr<void> token;
};

using LinkActor = LinkServerActor::extend<Answers<Say>, Answers<Hear>, Answers<Fill>,
                                          caf::reacts_to<LookAtStream>>;

// ---- The link pool

struct TakenLink {
  Code code = Code::ok;
  std::string cause{};
  LinkActor link{};
};

/// Asks for a link to a node, for one request. The asker chooses the ticket, so that it can give
/// the link back before the answer has come.
struct TakeLink {
  using Reply = TakenLink;

  core::cluster::Profile node;
  std::uint64_t ticket = 0;
  bool is_for_write = false;
};

/// From a link whose other end has said that it is busy, such as with a disk or waiting for room.
struct LinkHeldUp {
  core::cluster::NodeId node = 0;
  std::uint64_t link = 0;
};

struct ReturnLink {
  core::cluster::NodeId node = 0;
  std::uint64_t ticket = 0;
  /// Otherwise its request was given up, and more may arrive on it.
  bool is_idle = false;
};

/// Sends a notice to a node. It is dropped if there is no link, or too many notices wait for one.
struct Notify {
  core::cluster::Profile node;
  pb::Frame frame;
};

struct Probed {
  Code code = Code::ok;
  std::string cause{};
  core::link::Path path = core::link::Path::tls;
  std::string address{};
};

/// Sends a block's worth of bytes to a node, and checks that the same come back.
struct Probe {
  using Reply = Probed;

  core::cluster::Profile node;
};

/// The result of `Streams::open`, or with no `node` a stream that another node has opened.
struct StreamOpened {
  core::cluster::NodeId node = 0;
  Status status;
  /// Messages must be copyable.
  std::shared_ptr<std::unique_ptr<core::link::Stream>> stream;
  core::Time began{};
};

/// From either end of a link, when its stream has failed.
struct LinkEnded {
  core::cluster::NodeId node = 0;
  std::uint64_t link = 0;
  /// Set if the other end has been silent for `timeouts.peer`.
  std::optional<Status> silence{};
};

/// Ends the links to and from a node that has left the cluster.
struct CloseLinksTo {
  core::cluster::NodeId node = 0;
};

}  // namespace kvactor::messages
