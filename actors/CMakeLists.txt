kvactor_library(actors
  SOURCES
    ask.cpp chore.cpp copy_stream.cpp direct_queue.cpp direct_reader.cpp direct_transfer.cpp
    disk_queue.cpp gpu_stream.cpp load.cpp meta_lookup.cpp peer_transfer.cpp pool_pinner.cpp
    save.cpp session.cpp staged_copy.cpp storage.cpp timer.cpp transfer.cpp worker.cpp
    cluster/borrower.cpp cluster/deposit.cpp cluster/fabric.cpp cluster/follower.cpp
    cluster/leader.cpp cluster/leader_caches.cpp cluster/lender.cpp cluster/member_lookup.cpp
    cluster/membership.cpp cluster/peer.cpp cluster/recorder.cpp cluster/roll.cpp cluster/uplink.cpp
  LINK kvactor_messages)
target_precompile_headers(kvactor_actors PRIVATE
  <caf/actor_system.hpp> <caf/send.hpp> <caf/typed_event_based_actor.hpp>
  <google/protobuf/message_lite.h>)
