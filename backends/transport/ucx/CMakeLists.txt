kvactor_library(ucx
  SOURCES
    address.cpp agreement.cpp channel.cpp context.cpp environment.cpp library.cpp log.cpp
    parameters.cpp ports.cpp router.cpp terms.cpp upgrade.cpp window.cpp worker.cpp
  LINK kvactor_net kvactor_core ${CMAKE_DL_LIBS})
target_include_directories(kvactor_ucx SYSTEM PUBLIC ${UCX_INCLUDE_DIR})
