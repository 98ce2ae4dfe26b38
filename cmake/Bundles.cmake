# Most of the time for a source goes into the libraries' headers and templates, and is the same for
# its neighbours. So the sources of a target are compiled together, as a bundle, in under half the
# time. CMake's unity builds would do, but their absolute paths keep clones from sharing ccache's
# results.

# A folder of one of these names is a bundle by itself, with its subfolders, so that no bundle keeps
# the others waiting.
set(kvactor_large_folders cluster disk)

# kvactor_add_bundle(TARGET NAME file...): adds one source that includes these.
function(kvactor_add_bundle target name)
  set(lines "")
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(APPEND lines "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
  endforeach()
  set(bundle ${CMAKE_CURRENT_BINARY_DIR}/${name}.bundle.cpp)
  file(CONFIGURE OUTPUT ${bundle} CONTENT "${lines}" @ONLY)
  target_sources(${target} PRIVATE ${bundle})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
endfunction()

function(_kvactor_bundle_folders target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  set(names "")
  foreach(source IN LISTS sources)
    get_source_file_property(own_options ${source} COMPILE_OPTIONS)
    if(NOT own_options AND NOT IS_ABSOLUTE ${source})
      string(REGEX REPLACE "/.*" "" folder ${source})
      if(NOT folder IN_LIST kvactor_large_folders)
        set(folder "")
      endif()
      string(MAKE_C_IDENTIFIER "${target}_${folder}" name)
      string(REGEX REPLACE "_+$" "" name ${name})
      list(APPEND names ${name})
      list(APPEND members_of_${name} ${source})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES names)
  foreach(name IN LISTS names)
    kvactor_add_bundle(${target} ${name} ${members_of_${name}})
    set_source_files_properties(${members_of_${name}} PROPERTIES HEADER_FILE_ONLY ON)
  endforeach()
endfunction()

# kvactor_bundle(TARGET): bundles the target's sources, apart from those with options of their own.
function(kvactor_bundle target)
  if(KVACTOR_BUNDLE)
    # At the end of the folder, when every source and option is known.
    cmake_language(EVAL CODE "cmake_language(DEFER CALL _kvactor_bundle_folders ${target})")
  endif()
endfunction()
