kvactor_library(core
  SOURCES
    model/code.cpp model/keys.cpp model/selection.cpp model/shape.cpp model/tally.cpp
    index/directory.cpp index/hash_index.cpp index/inspector.cpp index/match.cpp
    index/table_allocator.cpp
    pool/geometry.cpp pool/inventory.cpp pool/item_lists.cpp pool/overflow.cpp pool/pool.cpp
    pool/slab_allocator.cpp
    shared_index/reader.cpp shared_index/small_load.cpp shared_index/table.cpp shared_index/view.cpp
    shared_index/writer.cpp
    eviction/disk_policy.cpp eviction/lru.cpp eviction/policy.cpp eviction/retention.cpp
    eviction/adaptive/adaptive.cpp eviction/adaptive/forecast.cpp eviction/adaptive/guard.cpp
    eviction/adaptive/hints.cpp eviction/adaptive/history.cpp eviction/adaptive/life_table.cpp
    eviction/adaptive/runs.cpp eviction/adaptive/sampler.cpp eviction/adaptive/victims.cpp
    copy/buffer_map.cpp copy/copy_job.cpp copy/copy_plan.cpp copy/copy_queue.cpp copy/gpu_lane.cpp
    copy/layer_progress.cpp copy/slot_buffers.cpp
    gds/direct_load.cpp gds/direct_queue.cpp
    transfer/plan.cpp
    write/sessions.cpp
    admission/admission.cpp admission/deadlines.cpp
    observe/event_feed.cpp observe/log.cpp observe/operation_counts.cpp observe/span_log.cpp
    disk/catalog.cpp disk/disk.cpp disk/format.cpp disk/index_image.cpp disk/record.cpp
    disk/recovery.cpp disk/tier.cpp
    disk/io/file_tasks.cpp disk/io/health.cpp disk/io/io.cpp disk/io/part_io.cpp
    disk/members/caches.cpp disk/members/debts.cpp disk/members/label.cpp disk/members/opening.cpp
    disk/members/recheck.cpp disk/members/supervisor.cpp
    disk/read/evacuator.cpp disk/read/fetcher.cpp disk/read/layered_read.cpp disk/read/locate.cpp
    disk/read/read_plan.cpp disk/read/reader.cpp
    disk/write/committer.cpp disk/write/placer.cpp disk/write/rewriter.cpp disk/write/space.cpp
    disk/write/spill_filter.cpp disk/write/spiller.cpp
    storage/storage.cpp
    store/index.cpp store/inventory.cpp store/markers.cpp store/names.cpp store/object.cpp
    store/range.cpp store/removal_log.cpp store/upload_queue.cpp
    cluster/adopters.cpp cluster/announcer.cpp cluster/archive.cpp cluster/circle.cpp
    cluster/closing.cpp cluster/disk_list.cpp
    cluster/history.cpp cluster/holders.cpp cluster/recent_matches.cpp cluster/record_format.cpp
    cluster/registry.cpp cluster/slot_addresses.cpp
    link/receiver.cpp link/sender.cpp
    store/url.cpp
  LINK
    absl::btree absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::hash
    absl::inlined_vector absl::strings fmt::fmt OpenSSL::Crypto PkgConfig::isal
    Threads::Threads)
target_include_directories(kvactor_core SYSTEM PUBLIC ${UTFCPP_INCLUDE_DIR})
