# Real threads and no CAF, so that ThreadSanitizer sees all the synchronisation: ./dev test tsan.
kvactor_test(threads SOURCES copy_job_test.cpp observe_test.cpp operation_test.cpp
  LINK kvactor_operations)
