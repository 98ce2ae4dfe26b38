kvactor_test(ucx
  SOURCES
    ucx/parameters_test.cpp ucx/peer_test.cpp ucx/start_test.cpp ucx/stream_test.cpp
    ucx/verbs_test.cpp ucx/window_test.cpp
  LINK kvactor_ucx Threads::Threads)
# UCX's calls to register memory go through a function of the tests, which counts them.
target_link_options(ucx_tests PRIVATE LINKER:--export-dynamic-symbol=ibv_reg_mr_iova2)
