# The scheduler needs this too, and none of the actors.
kvactor_library(lent_thread SOURCES base/lent_thread.cpp LINK CAF::core)

kvactor_library(actors
  SOURCES
    copy_stream.cpp disk_io.cpp gpu_stream.cpp local_lookup.cpp meta_lookup.cpp pool_pinner.cpp
    session.cpp storage.cpp
    base/actor.cpp base/chore.cpp base/envelope.cpp base/pool_lease.cpp base/send.cpp
    base/timer.cpp base/worker.cpp
    transfer/route.cpp transfer/transfer.cpp transfer/use_reports.cpp
    sources/disk_source.cpp sources/neighbour_source.cpp sources/peer_source.cpp
    sources/pool_source.cpp sources/store_source.cpp
    sources/gds/direct_queue.cpp sources/gds/direct_reader.cpp sources/gds/gds_source.cpp
    sinks/home_sink.cpp sinks/home_write.cpp sinks/link_write.cpp sinks/neighbour_write.cpp
    sinks/pool_sink.cpp sinks/slot_writer.cpp
    store/reads.cpp store/removals.cpp store/state.cpp store/store.cpp store/survey.cpp
    store/uploads.cpp store/workers.cpp
    links/connection.cpp links/link.cpp links/link_pool.cpp links/link_read.cpp
    links/link_server.cpp links/read_service.cpp links/write_service.cpp
    cluster/adopter.cpp cluster/borrower.cpp cluster/cluster_worker.cpp cluster/donor.cpp
    cluster/follower.cpp cluster/grantor.cpp cluster/leader.cpp cluster/leader_caches.cpp
    cluster/leader_removals.cpp
    cluster/lender.cpp cluster/member_lookup.cpp cluster/membership.cpp cluster/neighbour_pools.cpp
    cluster/neighbour_read.cpp cluster/peer.cpp cluster/recorder.cpp cluster/roster.cpp
    cluster/uplink.cpp
  LINK kvactor_lent_thread kvactor_messages)

# The cluster's actors mostly pass messages on, and leave lookups, copies and checksums to core.
# Optimising them fully takes half as long again.
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT KVACTOR_SANITIZE)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/kvactor_actors_cluster.bundle.cpp
                              PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
endif()
