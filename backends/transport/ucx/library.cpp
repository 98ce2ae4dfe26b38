#include "backends/transport/ucx/library.hpp"

#include <cstdlib>
#include <optional>
#include <string>

#include <dlfcn.h>
#include <ucs/config/global_opts.h>

#include "backends/process/exit.hpp"
#include "backends/process/fork.hpp"
#include "backends/transport/ucx/log.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::ucx {
namespace {

constexpr const char* library_name = "libucp.so.0";
/// The Python wheel's copy, for TCP. The host's comes first, since that has the modules for RDMA.
constexpr const char* bundled_library = "$ORIGIN/../lib/kvactor/libucp.so.0";

/// Every part of UCX needs this one, which is the one that reads the environment.
bool is_loaded() {
  void* const base = dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD);
  if (base != nullptr) dlclose(base);
  return base != nullptr;
}

/// UCX keeps a pointer to the log handler, so the host must not unload its code.
void stay_loaded() {
  if (Dl_info self{}; dladdr(reinterpret_cast<void*>(&stay_loaded), &self) != 0) {
    (void)dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

Result<Library> load() {
  const bool is_hosts = is_loaded();
  constexpr int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
  void* handle = dlopen(library_name, flags);
  if (handle == nullptr) {
    const char* const error = dlerror();
    const std::string why = error != nullptr ? error : library_name;
    handle = dlopen(bundled_library, flags);
    if (handle == nullptr) {
      return core::refuse(Code::invalid_config,
                          "a cluster of several hosts needs UCX 1.13 or later (the package libucx0 "
                          "on Debian and Ubuntu, ucx elsewhere): {}",
                          why);
    }
  }

  const char* missing = nullptr;
  const auto find = [&]<class Function>(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(handle, name));
    if (function == nullptr) missing = name;
  };
  Library library;
#define KVACTOR_UCX_FIND(name) find(#name, library.name);
  KVACTOR_UCX_FUNCTIONS(KVACTOR_UCX_FIND)
#undef KVACTOR_UCX_FIND
  decltype(&ucs_log_push_handler) push_handler = nullptr;
  decltype(&ucs_global_opts_set_value) set_option = nullptr;
  find("ucs_log_push_handler", push_handler);
  find("ucs_global_opts_set_value", set_option);
  if (missing != nullptr) {
    return core::refuse(Code::invalid_config, "{} lacks {}: UCX 1.13 or later is needed",
                        library_name, missing);
  }

  stay_loaded();
  register_exit_handler();
  push_handler(Log::handle);
  // These modules start a GPU's driver as they load. This is no variable, because the host's
  // children would inherit it, and may need them.
  if (!is_hosts && std::getenv("UCX_MODULES") == nullptr) set_option("MODULES", "^cuda,rocm,ze");
  return library;
}

}  // namespace

void prepare_environment() {
  if (is_loaded()) return;
  setenv("UCX_ERROR_SIGNALS", "", 0);
  setenv("UCX_DEBUG_SIGNO", "0", 0);
  setenv("UCX_MEM_EVENTS", "n", 0);
  setenv("UCX_VFS_ENABLE", "n", 0);
  setenv("UCX_LOG_FILE", "stderr", 0);
}

Result<const Library*> load_library() {
  static std::optional<Library> loaded;
  const ForkGuard guard;
  if (!loaded) {
    auto library = load();
    if (!library) return library.status();
    loaded = *library;
  }
  return &*loaded;
}

}  // namespace kvactor::backends::ucx
