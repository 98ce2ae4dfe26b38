kvactor_test(bench
  SOURCES harness_test.cpp program_test.cpp
  LINK kvactor_test_program kvactor_benchmarks)
target_compile_definitions(bench_tests PRIVATE KVACTOR_HAS_CUDA=$<BOOL:${KVACTOR_HAS_CUDA}>)
add_dependencies(bench_tests kvactor_cli kvactor_bench)
