#include "cuda/cufile.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "core/observe/log.hpp"

namespace kvactor::cuda {

bool CuFile::start() {
  std::call_once(once_, [this] { started_ = connect(); });
  return started_;
}

bool CuFile::connect() {
  void* const library = dlopen(cufile::library_name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const char* const why = dlerror();
    report(fmt::format("cuFile cannot be loaded ({})", why != nullptr ? why : "no reason given"));
    return false;
  }
  const auto find = [&]<class Function>(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) report(fmt::format("{} lacks {}", cufile::library_name, name));
    return function != nullptr;
  };
  if (!find("cuFileDriverOpen", api_.driver_open) ||
      !find("cuFileHandleRegister", api_.handle_register) ||
      !find("cuFileHandleDeregister", api_.handle_deregister) ||
      !find("cuFileBufRegister", api_.buffer_register) ||
      !find("cuFileBufDeregister", api_.buffer_deregister) || !find("cuFileRead", api_.read)) {
    return false;
  }
  const int code = api_.driver_open().code;
  if (code == cufile::success || code == cufile::driver_already_open) return true;
  report(fmt::format("cuFileDriverOpen failed with {}", code));
  return false;
}

CuFile::File CuFile::open(std::shared_ptr<const int> descriptor) {
  struct Use {
    ~Use() {
      if (owner != nullptr) owner->close(*descriptor);
    }
    std::shared_ptr<const int> descriptor;
    CuFile* owner = nullptr;
    cufile::Handle handle = nullptr;
  };
  const auto use = std::make_shared<Use>();
  use->descriptor = std::move(descriptor);

  const std::lock_guard lock(mutex_);
  Registration& registration = registrations_[*use->descriptor];
  if (registration.users == 0) {
    cufile::Description description;
    description.file.fd = *use->descriptor;
    const int code = api_.handle_register(&registration.handle, &description).code;
    if (code != cufile::success) {
      registrations_.erase(*use->descriptor);
      report(fmt::format("cuFileHandleRegister failed with {}", code));
      return nullptr;
    }
  }
  ++registration.users;
  use->owner = this;
  use->handle = registration.handle;
  return {use, &use->handle};
}

void CuFile::close(int descriptor) {
  const std::lock_guard lock(mutex_);
  const auto found = registrations_.find(descriptor);
  if (--found->second.users != 0) return;
  api_.handle_deregister(found->second.handle);
  registrations_.erase(found);
}

void CuFile::report(std::string_view reason) {
  if (has_reported_.exchange(true)) return;
  core::log(LogLevel::warning, fmt::format("GDS: {}; reading through host memory instead", reason));
}

}  // namespace kvactor::cuda
