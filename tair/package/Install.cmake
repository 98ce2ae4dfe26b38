# Tair's client is in the same shared library, so that a process has one runtime however it calls
# it. Nothing inside refers to the client, so its objects go in whole.
target_sources(kvactor PRIVATE $<TARGET_OBJECTS:kvactor_tair>)
target_link_libraries(kvactor PRIVATE kvactor_tair)

# The target for programs leaves C++20 out, and lets them include the headers by either name.
set(tair_headers kv_cache_manager/client/include)
add_library(kvactor_tair_api INTERFACE)
add_library(kvactor::tair ALIAS kvactor_tair_api)
set_target_properties(kvactor_tair_api PROPERTIES EXPORT_NAME tair)
target_link_libraries(kvactor_tair_api INTERFACE $<LINK_ONLY:kvactor::kvactor>)
target_compile_features(kvactor_tair_api INTERFACE cxx_std_17)
foreach(folder "" /${tair_headers})
  target_include_directories(kvactor_tair_api INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/tair/include${folder}>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}${folder}>)
endforeach()

if(KVACTOR_INSTALL)
  install(TARGETS kvactor_tair_api EXPORT kvactor)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/tair/include/kv_cache_manager TYPE INCLUDE)
  kvactor_install_pkg_config(${CMAKE_CURRENT_LIST_DIR}/kvactor-tair.pc.in)
endif()
