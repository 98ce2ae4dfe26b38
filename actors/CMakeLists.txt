kvactor_library(actors
  SOURCES
    copy_stream.cpp disk_io.cpp gpu_stream.cpp meta_lookup.cpp pool_pinner.cpp session.cpp
    storage.cpp
    base/ask.cpp base/chore.cpp base/timer.cpp base/worker.cpp
    transfer/direct_transfer.cpp transfer/load.cpp transfer/peer_transfer.cpp transfer/save.cpp
    transfer/staged_copy.cpp transfer/transfer.cpp
    sources/gds/direct_queue.cpp sources/gds/direct_reader.cpp
    cluster/borrower.cpp cluster/deposit.cpp cluster/fabric.cpp cluster/follower.cpp
    cluster/leader.cpp cluster/leader_caches.cpp cluster/lender.cpp cluster/member_lookup.cpp
    cluster/membership.cpp cluster/peer.cpp cluster/recorder.cpp cluster/roster.cpp
    cluster/uplink.cpp
  LINK kvactor_messages)
target_precompile_headers(kvactor_actors PRIVATE
  <caf/actor_system.hpp> <caf/send.hpp> <caf/typed_event_based_actor.hpp>
  <google/protobuf/message_lite.h>)
