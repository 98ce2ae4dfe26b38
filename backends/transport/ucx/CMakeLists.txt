kvactor_library(ucx
  SOURCES
    address.cpp context.cpp fabric.cpp library.cpp log.cpp parameters.cpp parcel.cpp receiver.cpp
    sender.cpp sockets.cpp worker.cpp
  LINK kvactor_backends kvactor_core ${CMAKE_DL_LIBS})
target_include_directories(kvactor_ucx SYSTEM PRIVATE ${UCX_INCLUDE_DIR})
