#pragma once

#include <string>

#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>

#include "kvactor/result.hpp"

namespace kvactor::backends::ucx {

// clang-format off
#define KVACTOR_UCX_FUNCTIONS(X) \
  X(ucm_set_external_event) X(ucm_unset_external_event) X(ucp_am_recv_data_nbx) \
  X(ucp_am_send_nbx) X(ucp_cleanup) X(ucp_config_modify) X(ucp_config_read) \
  X(ucp_config_release) X(ucp_context_print_info) X(ucp_ep_close_nbx) X(ucp_ep_create) \
  X(ucp_get_version) X(ucp_init_version) X(ucp_mem_map) X(ucp_mem_unmap) X(ucp_request_free) \
  X(ucp_worker_arm) X(ucp_worker_create) X(ucp_worker_destroy) X(ucp_worker_get_address) \
  X(ucp_worker_get_efd) X(ucp_worker_progress) X(ucp_worker_release_address) \
  X(ucp_worker_set_am_recv_handler) X(ucs_status_string)
// clang-format on

/// UCX's functions, under their own names.
struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration
#define KVACTOR_UCX_MEMBER(name) decltype(&::name) name = nullptr;
  KVACTOR_UCX_FUNCTIONS(KVACTOR_UCX_MEMBER)
#undef KVACTOR_UCX_MEMBER

  /// The major and minor version, as in "1.13".
  std::string version;
};

/// The library stays loaded. Any thread may call this, also again after a failure.
Result<const Library*> load_library();

}  // namespace kvactor::backends::ucx
