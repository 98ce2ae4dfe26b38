# The shared library, and what `cmake --install` lays down. An installed tree can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Nothing inside refers to the public API, so a plain link would leave it out. These four define
# all of it, and go in whole.
add_library(kvactor SHARED $<TARGET_OBJECTS:kvactor_runtime> $<TARGET_OBJECTS:kvactor_config>
                           $<TARGET_OBJECTS:kvactor_operations> $<TARGET_OBJECTS:kvactor_core>)
add_library(kvactor::kvactor ALIAS kvactor)
target_link_libraries(kvactor PRIVATE kvactor_runtime kvactor_config kvactor_core)
target_compile_features(kvactor PUBLIC cxx_std_20)
target_include_directories(kvactor INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
# Option structs gain fields from release to release, so programs are rebuilt for a new minor one.
set(abi_version ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set_target_properties(kvactor PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${abi_version}
                                         LINKER_LANGUAGE CXX LINK_DEPENDS ${exports})
target_link_options(kvactor PRIVATE LINKER:--version-script=${exports} LINKER:--as-needed)
# A sanitizer's runtime may be left for the program to bring.
if(NOT KVACTOR_SANITIZE)
  target_link_options(kvactor PRIVATE LINKER:--no-undefined)
endif()

# Not `TYPE DOC`, which in a subproject can be the parent's folder, with the parent's LICENSE.
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/kvactor)

# `kvactor bench` looks for kvactor-bench beside itself.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
foreach(program kvactor_cli kvactor_bench)
  if(TARGET ${program})
    set_target_properties(${program} PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
    install(TARGETS ${program})
  endif()
endforeach()

if(NOT KVACTOR_INSTALL)
  # The parent project's programs still need the library to run.
  install(TARGETS kvactor LIBRARY NAMELINK_SKIP)
  return()
endif()

install(TARGETS kvactor EXPORT kvactor)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/kvactor TYPE INCLUDE)

# Consumers need no other package, so the exported targets are the whole configuration file.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kvactor)
install(EXPORT kvactor NAMESPACE kvactor:: FILE kvactorConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/kvactorConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/kvactorConfigVersion.cmake DESTINATION ${package_dir})

# kvactor_install_pkg_config(TEMPLATE): installs NAME.pc from NAME.pc.in.
function(kvactor_install_pkg_config template)
  file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  cmake_path(GET template STEM name)
  configure_file(${template} ${PROJECT_BINARY_DIR}/package/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${name}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
kvactor_install_pkg_config(${CMAKE_CURRENT_LIST_DIR}/kvactor.pc.in)
