#include "backends/transport/ucx/library.hpp"

#include <cstdlib>
#include <string>
#include <utility>

#include <dlfcn.h>
#include <ucs/config/global_opts.h>

#include "backends/process/exit.hpp"
#include "backends/process/fork.hpp"
#include "backends/transport/ucx/environment.hpp"
#include "backends/transport/ucx/log.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::ucx {
namespace {

constexpr const char* library_name = "libucp.so.0";

bool is_loaded(const char* name) {
  void* const handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (handle != nullptr) dlclose(handle);
  return handle != nullptr;
}

/// UCX keeps a pointer to the log handler, so the host must not unload its code.
void stay_loaded() {
  if (Dl_info self{}; dladdr(reinterpret_cast<void*>(&stay_loaded), &self) != 0) {
    (void)dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

/// As it loads, UCX would otherwise take signals, patch `munmap`, start a thread and log to stdout.
void* open_quietly(const ForkGuard& guard) {
  const TemporaryEnvironment quiet(guard, "",
                                   {"UCX_ERROR_SIGNALS=", "UCX_DEBUG_SIGNO=0", "UCX_MEM_EVENTS=n",
                                    "UCX_VFS_ENABLE=n", "UCX_LOG_FILE=stderr"});
  return dlopen(library_name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

Result<Library> load(const ForkGuard& guard) {
  // Every part of UCX needs this one, which is the one that reads the environment.
  const bool is_hosts = is_loaded("libucs.so.0");
  void* const handle = open_quietly(guard);
  if (handle == nullptr) {
    const char* const error = dlerror();
    return core::refuse(Code::incompatible,
                        "UCX 1.13 or later is not installed (the package libucx0 on Debian and "
                        "Ubuntu, ucx elsewhere): {}",
                        error != nullptr ? error : library_name);
  }

  const char* missing = nullptr;
  const auto find = [&]<class Symbol>(const char* name, Symbol*& symbol) {
    symbol = reinterpret_cast<Symbol*>(dlsym(handle, name));
    if (symbol == nullptr) missing = name;
  };
  Library library;
#define KVACTOR_UCX_FIND(name) find(#name, library.name);
  KVACTOR_UCX_FUNCTIONS(KVACTOR_UCX_FIND)
#undef KVACTOR_UCX_FIND
  decltype(&ucs_log_push_handler) push_handler = nullptr;
  decltype(&ucs_global_opts_set_value) set_option = nullptr;
  ucm_global_config_t* memory_options = nullptr;
  find("ucs_log_push_handler", push_handler);
  find("ucs_global_opts_set_value", set_option);
  find("ucm_global_opts", memory_options);
  if (missing != nullptr) {
    return core::refuse(Code::incompatible, "{} lacks {}: UCX 1.13 or later is needed",
                        library_name, missing);
  }
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  library.ucp_get_version(&major, &minor, &release);
  library.version = fmt::format("{}.{}", major, minor);
  if (std::pair(major, minor) < std::pair(1U, 13U)) {
    return core::refuse(Code::incompatible, "UCX is version {}, and 1.13 or later is needed",
                        library.version);
  }

  stay_loaded();
  register_exit_handler();
  push_handler(Log::handle);
  if (is_hosts) return library;
  // A registration cache needs memory events. From here on, UCX patches `munmap` only for a user
  // who asks for them, which `Context` does not.
  if (std::getenv("UCX_MEM_EVENTS") == nullptr) memory_options->enable_events = 1;
  // These modules would load and start a GPU's driver. A host that has one may need them later.
  if (std::getenv("UCX_MODULES") == nullptr && !is_loaded("libcuda.so.1") &&
      !is_loaded("libhsa-runtime64.so.1") && !is_loaded("libze_loader.so.1")) {
    set_option("MODULES", "^cuda,rocm,ze");
  }
  return library;
}

}  // namespace

Result<const Library*> load_library() {
  // It is never destroyed, since the process may exit while UCX's thread reads it.
  static const Library* loaded = nullptr;
  const ForkGuard guard;
  if (loaded == nullptr) {
    auto library = load(guard);
    if (!library) return library.status();
    loaded = new Library(*std::move(library));
  }
  return loaded;
}

}  // namespace kvactor::backends::ucx
