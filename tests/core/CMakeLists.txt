kvactor_test(core
  SOURCES adaptive_test.cpp copy_plan_test.cpp copy_queue_test.cpp
          deadlines_test.cpp direct_test.cpp keys_test.cpp pool_test.cpp store_test.cpp
  LINK kvactor_core)
