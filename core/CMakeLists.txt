kvactor_library(core
  SOURCES
    admission.cpp buffer_map.cpp code.cpp copy_job.cpp copy_plan.cpp copy_queue.cpp deadlines.cpp
    direct_load.cpp direct_queue.cpp directory.cpp event_feed.cpp geometry.cpp gpu_lane.cpp
    hash_index.cpp inventory.cpp keys.cpp layer_progress.cpp log.cpp lru.cpp match.cpp
    operation_counts.cpp policies.cpp pool.cpp selection.cpp sessions.cpp shape.cpp span_log.cpp
    store.cpp table_allocator.cpp tally.cpp
    adaptive/adaptive.cpp adaptive/forecast.cpp adaptive/guard.cpp adaptive/history.cpp
    adaptive/life_table.cpp adaptive/runs.cpp adaptive/sampler.cpp adaptive/victims.cpp
    cluster/announcer.cpp cluster/archive.cpp cluster/closing.cpp cluster/disk_list.cpp
    cluster/history.cpp cluster/holders.cpp cluster/parcels.cpp cluster/record_format.cpp
    cluster/registry.cpp cluster/whereabouts.cpp
    disk/batch.cpp disk/catalog.cpp disk/committer.cpp disk/fetcher.cpp disk/format.cpp disk/io.cpp
    disk/locate.cpp disk/reader.cpp disk/recovery.cpp disk/region.cpp disk/region_files.cpp
    disk/rescuer.cpp disk/space.cpp disk/spiller.cpp disk/tier.cpp
  LINK
    absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::hash absl::inlined_vector
    absl::strings fmt::fmt OpenSSL::Crypto PkgConfig::isal
    Threads::Threads)
