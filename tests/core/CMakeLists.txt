kvactor_test(core
  SOURCES
    model/keys_test.cpp
    pool/budget_test.cpp pool/numa_stripes_test.cpp pool/overflow_test.cpp
    pool/pool_test.cpp pool/slab_allocator_test.cpp
    shared_index/shared_index_test.cpp
    disk/catalog_test.cpp disk/recheck_test.cpp disk/record_test.cpp
    storage/storage_test.cpp ../support/sim_disk.cpp
    eviction/adaptive_test.cpp eviction/hints_test.cpp eviction/retention_test.cpp
    eviction/disk_policy_test.cpp
    copy/copy_plan_test.cpp copy/copy_queue_test.cpp
    transfer/plan_test.cpp
    gds/direct_test.cpp
    cluster/adopters_test.cpp cluster/announcer_test.cpp cluster/beats_test.cpp
    cluster/circle_test.cpp cluster/holders_test.cpp
    link/framing_test.cpp
    admission/deadlines_test.cpp
  LINK kvactor_core)
