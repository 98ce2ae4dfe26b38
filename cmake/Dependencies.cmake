# Finds every dependency, and names all that are missing at once, with their Debian packages.

set(missing)
macro(kvactor_note_missing what package)
  if(NOT (${ARGN}))
    list(APPEND missing "${what}")
    string(APPEND missing_packages " ${package}")
  endif()
endmacro()

macro(kvactor_find name package)
  find_package(${name} QUIET ${ARGN})
  kvactor_note_missing(${name} ${package} ${name}_FOUND)
endmacro()

macro(kvactor_find_module name module package)
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  kvactor_note_missing(${module} ${package} ${name}_FOUND)
endmacro()

find_package(Threads REQUIRED)
find_package(CAF QUIET)
kvactor_note_missing("CAF 0.17" libcaf-dev CAF_FOUND)
kvactor_find(Protobuf libprotobuf-dev)
kvactor_note_missing(protoc protobuf-compiler TARGET protobuf::protoc)
kvactor_find(fmt libfmt-dev)
kvactor_find(absl libabsl-dev)
kvactor_find(OpenSSL libssl-dev COMPONENTS Crypto SSL)
kvactor_find(tomlplusplus libtomlplusplus-dev)
kvactor_find(nlohmann_json nlohmann-json3-dev)
find_path(UTFCPP_INCLUDE_DIR utf8cpp/utf8.h)
kvactor_note_missing(utfcpp libutfcpp-dev UTFCPP_INCLUDE_DIR)
kvactor_find(PkgConfig pkgconf)
kvactor_find_module(isal libisal libisal-dev)
kvactor_find_module(uring liburing liburing-dev)

# Only the headers of these two: each library is loaded when it is first needed.
find_path(UCX_INCLUDE_DIR ucp/api/ucp.h)
kvactor_note_missing(UCX libucx-dev UCX_INCLUDE_DIR)
find_path(CURL_INCLUDE_DIR curl/curl.h)
kvactor_note_missing(libcurl libcurl4-openssl-dev CURL_INCLUDE_DIR)

if(KVACTOR_BUILD_CLI)
  kvactor_find(CLI11 libcli11-dev)
  kvactor_find_module(microhttpd libmicrohttpd libmicrohttpd-dev)
endif()
if(KVACTOR_BUILD_PYTHON)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module
               OPTIONAL_COMPONENTS Development.SABIModule)
  kvactor_note_missing("the headers of Python 3.11 or later" python3-dev Python_FOUND)
endif()

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "kvactor cannot be built without ${missing}. On Debian 12 or 13:\n"
                      "  apt-get install${missing_packages}")
endif()
