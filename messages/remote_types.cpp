#include "messages/remote_types.hpp"

#include <caf/actor_system_config.hpp>

#include "messages/cluster.pb.h"
#include "messages/inspect.hpp"

namespace kvactor::messages {
namespace {

template <class... Messages>
void add(caf::actor_system_config& config) {
  (config.add_message_type<Messages>(Messages().GetTypeName()), ...);
}

}  // namespace

void add_remote_types(caf::actor_system_config& config) {
  add<pb::Outcome, pb::Ping, pb::Join, pb::Leave, pb::Attach, pb::Announce, pb::Lookup, pb::Seek,
      pb::Reserve, pb::Unreserve, pb::Remove, pb::Reset, pb::Roster, pb::Offer, pb::Sync, pb::Found,
      pb::Protect, pb::Served, pb::Flush, pb::Lend, pb::Ship, pb::Return, pb::Deposit, pb::Claim,
      pb::Filled, pb::Finish, pb::Abort, pb::Serve, pb::Poll, pb::Forget, pb::Usage, pb::Dismiss>(
      config);
}

}  // namespace kvactor::messages
