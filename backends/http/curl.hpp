#pragma once

// The option that replaces CURLOPT_PROTOCOLS needs libcurl 7.85.
#define CURL_DISABLE_DEPRECATION
#include <curl/curl.h>

#include "kvactor/result.hpp"

namespace kvactor::backends::http {

// clang-format off
#define KVACTOR_CURL_FUNCTIONS(X) \
  X(easy_cleanup) X(easy_getinfo) X(easy_init) X(easy_setopt) X(easy_strerror) X(getdate) \
  X(global_init) X(multi_add_handle) X(multi_cleanup) X(multi_info_read) X(multi_init) \
  X(multi_perform) X(multi_poll) X(multi_remove_handle) X(multi_setopt) X(multi_strerror) \
  X(multi_wakeup) X(slist_append) X(slist_free_all) X(version_info)
// clang-format on

/// libcurl's functions, named without their prefix `curl_`.
struct Curl {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration
#define KVACTOR_CURL_MEMBER(name) decltype(&::curl_##name) name = nullptr;
  KVACTOR_CURL_FUNCTIONS(KVACTOR_CURL_MEMBER)
#undef KVACTOR_CURL_MEMBER
};

/// Loads libcurl on the first call, and keeps it loaded. Any thread may call this, also again after
/// a failure.
Result<const Curl*> load_curl();

}  // namespace kvactor::backends::http
