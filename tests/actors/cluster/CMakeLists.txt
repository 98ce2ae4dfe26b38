kvactor_library(test_cluster
  SOURCES sim_cluster.cpp sim_network.cpp sim_node.cpp sim_streams.cpp
  LINK kvactor_test_world)
# Counting a mailbox goes through CAF's intrusive list, which casts its sentinel to an element.
target_compile_options(kvactor_test_cluster PRIVATE -fno-sanitize=vptr)

kvactor_test(cluster
  SOURCES closing_test.cpp fault_test.cpp fence_test.cpp grant_test.cpp hint_test.cpp
          link_test.cpp neighbour_read_test.cpp origin_test.cpp pooling_test.cpp records_test.cpp
          removal_test.cpp restart_test.cpp roles_test.cpp sharing_test.cpp state_test.cpp
          disks_test.cpp
          succession_test.cpp tier_test.cpp
  LINK kvactor_test_cluster)
kvactor_start_first(cluster)
