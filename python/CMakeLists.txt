# The Python package. In a build tree it is laid out under python/, for the tests; scikit-build-core
# installs the component "python" into a wheel, beside the Python sources.

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(kvactor_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN kvactor
  native/arguments.cpp native/buffers.cpp native/cache.cpp native/interpreter.cpp native/memory.cpp
  native/module.cpp native/observation.cpp native/options.cpp native/pending.cpp native/runtime.cpp
  native/values.cpp)
target_include_directories(kvactor_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kvactor_python PRIVATE kvactor::kvactor)
kvactor_bundle(kvactor_python)

# nanobind's own sources are not held to the project's warnings.
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()

set(package ${CMAKE_CURRENT_BINARY_DIR}/kvactor)
set_target_properties(kvactor_python PROPERTIES OUTPUT_NAME _native INSTALL_RPATH $ORIGIN/lib
                                                LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  # A wheel has no symbolic links, so the library is there once, under its soname.
  set_target_properties(kvactor PROPERTIES VERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  install(TARGETS kvactor_python DESTINATION kvactor COMPONENT python)
  install(TARGETS kvactor LIBRARY DESTINATION kvactor/lib COMPONENT python NAMELINK_SKIP)
  install(TARGETS kvactor_cli kvactor_bench DESTINATION kvactor/bin COMPONENT python)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kvactor kvactor/*)
list(REMOVE_ITEM sources __pycache__)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kvactor/${source} ${package}/${source} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/_kvactor_plugins
     ${CMAKE_CURRENT_BINARY_DIR}/_kvactor_plugins SYMBOLIC)

# The C++ side of bench/python/python_load.py.
if(NOT KVACTOR_SANITIZE)
  add_library(kvactor_python_baseline MODULE ${PROJECT_SOURCE_DIR}/bench/python/python_baseline.cpp)
  target_link_libraries(kvactor_python_baseline PRIVATE kvactor::kvactor)
endif()
