#include "actors/base/envelope.hpp"

#include <array>
#include <cstdint>
#include <string>

#include "messages/cluster.hpp"

// Between nodes, a message is three values that CAF knows how to serialise: the number of its type,
// its Protobuf encoding, and an actor's handle, which only `Join` has.

namespace kvactor::actors {
namespace {

/// Where the parts of a message are, within its envelope.
struct Parts {
  google::protobuf::MessageLite* body = nullptr;
  caf::strong_actor_ptr* actor = nullptr;
};

struct RemoteType {
  EnvelopePointer (*make)();
  /// Nulls if the envelope has another type.
  Parts (*parts_of)(Envelope&);
};

template <class Message>
Parts parts_of(Envelope& envelope) {
  return {envelope.get<Message>()};
}

template <>
Parts parts_of<messages::Join>(Envelope& envelope) {
  auto* join = envelope.get<messages::Join>();
  return join != nullptr ? Parts{&join->body, &join->membership} : Parts{};
}

template <class... Messages>
constexpr std::array<RemoteType, sizeof...(Messages)> list_types() {
  return {RemoteType{[] { return wrap(Messages()); }, &parts_of<Messages>}...};
}

/// A type's number is its position here. `Join` and its reply keep theirs in every version of the
/// protocol, so that a leader can tell a node of another version why it is refused.
constexpr auto remote_types =
    list_types<messages::Join, pb::Done, pb::Codes, pb::Claimed, pb::Removed, pb::NewEpoch,
               pb::Flushed, pb::Holders, pb::Lent, pb::OfferReply, pb::Polled, pb::ServiceReply,
               pb::Ping, pb::Leave, pb::Attach, pb::Announce, pb::Lookup, pb::Seek, pb::Reserve,
               pb::Unreserve, pb::Remove, pb::Reset, pb::Roster, pb::Offer, pb::Sync, pb::Found,
               pb::Protect, pb::Served, pb::Flush, pb::Lend, pb::Return, pb::Claim, pb::Filled,
               pb::Finish, pb::Abort, pb::Serve, pb::Poll, pb::Forget, pb::Usage, pb::Dismiss,
               pb::FindHome, pb::AskSlots, pb::SlotsFilled, pb::ReturnSlots, pb::Granted, pb::Adopt,
               pb::Adopted, pb::Retain, pb::FindStored, pb::WriteMarker, pb::ApplyMarkers,
               pb::Applied>();

}  // namespace

Envelope::Envelope(const char* type) : type_(type) {}

Envelope::~Envelope() = default;

caf::type_erased_tuple& Envelope::content() {
  return content_;
}

const caf::type_erased_tuple& Envelope::content() const {
  return content_;
}

/// The proxy of a remote actor calls this.
caf::message Envelope::move_content_to_message() {
  for (std::uint32_t number = 0; number < remote_types.size(); ++number) {
    if (const Parts parts = remote_types[number].parts_of(*this); parts.body != nullptr) {
      return caf::make_message(number, parts.body->SerializeAsString(),
                               parts.actor != nullptr ? *parts.actor : nullptr);
    }
  }
  return {};
}

caf::message Envelope::copy_content_to_message() const {
  return {};
}

EnvelopePointer parse_remote(const caf::type_erased_tuple& content) {
  if (!content.match_elements<std::uint32_t, std::string, caf::strong_actor_ptr>()) return nullptr;
  const std::uint32_t number = content.get_as<std::uint32_t>(0);
  if (number >= remote_types.size()) return nullptr;
  EnvelopePointer envelope = remote_types[number].make();
  const Parts parts = remote_types[number].parts_of(*envelope);
  if (!parts.body->ParseFromString(content.get_as<std::string>(1))) return nullptr;
  if (parts.actor == nullptr) return envelope;
  *parts.actor = content.get_as<caf::strong_actor_ptr>(2);
  return *parts.actor ? std::move(envelope) : nullptr;
}

}  // namespace kvactor::actors
