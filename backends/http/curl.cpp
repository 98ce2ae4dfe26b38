#include "backends/http/curl.hpp"

#include <optional>
#include <string>

#include <dlfcn.h>

#include "backends/process/fork.hpp"
#include "backends/tls/openssl.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::http {
namespace {

/// The Python wheel's copy comes before the host's, because it shares the wheel's OpenSSL. The
/// wheel puts `kvactor_` before the name of each of its symbols.
constexpr const char* bundled_curl = "$ORIGIN/../lib/kvactor/libcurl.so.4";
constexpr const char* host_curl = "libcurl.so.4";
/// The first version that takes CA certificates from memory.
constexpr unsigned oldest_version = CURL_VERSION_BITS(7, 77, 0);

Status unusable_curl(const std::string& why) {
  return core::refuse(Code::invalid_config,
                      "libcurl 7.77 or later is needed (the package libcurl4 on Debian and Ubuntu, "
                      "libcurl elsewhere): {}",
                      why);
}

Result<Curl> open_curl() {
  constexpr int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
  void* handle = dlopen(bundled_curl, flags);
  const std::string prefix = handle != nullptr ? "kvactor_curl_" : "curl_";
  if (handle == nullptr) handle = dlopen(host_curl, flags);
  if (handle == nullptr) {
    const char* const error = dlerror();
    return unusable_curl(error != nullptr ? error : host_curl);
  }

  std::string missing;
  const auto find = [&]<class Function>(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(handle, (prefix + name).c_str()));
    if (function == nullptr) missing = prefix + name;
  };
  Curl curl;
#define KVACTOR_CURL_FIND(name) find(#name, curl.name);
  KVACTOR_CURL_FUNCTIONS(KVACTOR_CURL_FIND)
#undef KVACTOR_CURL_FIND
  if (!missing.empty()) return unusable_curl("this one lacks " + missing);
  if (const auto* found = curl.version_info(CURLVERSION_NOW); found->version_num < oldest_version) {
    return unusable_curl(std::string("this is ") + found->version);
  }

  const ExitGuard step;
  if (step.is_too_late()) return exiting();
  // If libcurl shares our OpenSSL, this keeps it from registering OpenSSL's exit handler.
  start_openssl();
  if (const CURLcode code = curl.global_init(CURL_GLOBAL_DEFAULT); code != CURLE_OK) {
    return core::refuse(Code::internal_error, "libcurl cannot start: {}", curl.easy_strerror(code));
  }
  // If it has an OpenSSL of its own, that has registered one now.
  register_exit_handler();
  return curl;
}

}  // namespace

Result<const Curl*> load_curl() {
  static constinit std::optional<Curl> loaded;
  const ForkGuard guard;
  if (!loaded) {
    const auto curl = open_curl();
    if (!curl) return curl.status();
    loaded = *curl;
  }
  return &*loaded;
}

}  // namespace kvactor::backends::http
