#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cuda/cufile_api.hpp"
#include "tests/cuda/stand_in/machine.hpp"

namespace kvactor::test::stand_in {
namespace {

using cuda::cufile::Description;
using cuda::cufile::Error;
using cuda::cufile::Handle;

constexpr int invalid_open_flag = 5019;
constexpr int invalid_value = 5022;
constexpr std::size_t sector_bytes = 4096;

Error refuse(const std::string& rule) {
  broke(rule);
  return {invalid_value};
}

/// The real library calls CUDA on its caller's thread, in ways that are unsafe during a capture.
bool may_call(const char* call) {
  if (!current_gpu()) broke(std::string(call) + " without a current GPU");
  if (!machine().is_cufile_open) broke(std::string(call) + " before cuFileDriverOpen");
  return admit(call, Needs::no_capture) == cudaSuccess;
}

ino_t inode_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

Error driver_open() {
  const std::lock_guard lock(machine_mutex());
  constexpr int already_open = cuda::cufile::driver_already_open;
  const int code = cufile().driver_open_code;
  machine().is_cufile_open = code == 0 || code == already_open;
  return {code};
}

Error handle_register(Handle* handle, Description* description) {
  const std::lock_guard lock(machine_mutex());
  if (!may_call("cuFileHandleRegister")) return {invalid_value};
  if (cufile().handle_register_code != 0) return {cufile().handle_register_code};
  const int descriptor = description->file.fd;
  if (description->type != cuda::cufile::descriptor_is_fd || description->file_system != nullptr ||
      inode_of(descriptor) == 0) {
    return refuse("bad arguments to cuFileHandleRegister");
  }
  if ((fcntl(descriptor, F_GETFL) & (O_APPEND | O_NOFOLLOW | O_NONBLOCK)) != 0) {
    return {invalid_open_flag};
  }
  for (const auto& [other, file] : machine().cufile_handles) {
    if (file.descriptor == descriptor) return refuse("a descriptor was registered twice");
  }
  *handle = reinterpret_cast<Handle>(machine().next_handle++);
  machine().cufile_handles[*handle] = {descriptor, inode_of(descriptor)};
  ++cufile().registrations;
  return {};
}

/// -1 unless the handle is registered, and its descriptor is still the same file's.
int descriptor_of(Handle handle) {
  const auto found = machine().cufile_handles.find(handle);
  if (found == machine().cufile_handles.end()) {
    broke("a handle is not a registered file's");
  } else if (inode_of(found->second.descriptor) != found->second.inode) {
    broke("a registered descriptor was closed");
  } else {
    return found->second.descriptor;
  }
  return -1;
}

void handle_deregister(Handle handle) {
  const std::lock_guard lock(machine_mutex());
  descriptor_of(handle);
  machine().cufile_handles.erase(handle);
}

Error buffer_register(const void* base, std::size_t size_bytes, int flags) {
  const std::lock_guard lock(machine_mutex());
  if (!may_call("cuFileBufRegister")) return {invalid_value};
  if (cufile().buffer_register_code != 0) return {cufile().buffer_register_code};
  if (flags != 0 || seen_by_kernel(base, size_bytes, current_gpu().value_or(0)) == nullptr ||
      !machine().cufile_buffers.insert(base).second) {
    return refuse("bad arguments to cuFileBufRegister");
  }
  return {};
}

Error buffer_deregister(const void* base) {
  const std::lock_guard lock(machine_mutex());
  return machine().cufile_buffers.erase(base) == 1 ? Error() : refuse("a bad cuFileBufDeregister");
}

ssize_t read(Handle handle, void* base, std::size_t size_bytes, off_t file_offset,
             off_t buffer_offset) {
  std::unique_lock lock(machine_mutex());
  cufile().reads.push_back(size_bytes);
  if (const auto hook = cufile().on_read) {
    lock.unlock();
    if (const std::optional<ssize_t> instead = hook()) return *instead;
    lock.lock();
  }
  if (!may_call("cuFileRead")) return -invalid_value;
  const int descriptor = descriptor_of(handle);
  std::byte* to = seen_by_kernel(static_cast<std::byte*>(base) + buffer_offset, size_bytes,
                                 current_gpu().value_or(0));
  // With any other base, cuFile would not know that the memory is registered.
  if (to == nullptr || !machine().mappings.contains(static_cast<std::byte*>(base))) {
    return -refuse("a cuFileRead is not within the allocation at its base").code;
  }

  // The descriptor may be open for direct I/O, which takes only whole pages.
  size_bytes = std::min(size_bytes, cufile().short_read_bytes);
  const std::size_t skipped = static_cast<std::size_t>(file_offset) % sector_bytes;
  struct alignas(sector_bytes) Page {
    std::array<std::byte, sector_bytes> bytes;
  };
  std::vector<Page> pages((skipped + size_bytes + sector_bytes - 1) / sector_bytes);
  const ssize_t got = pread(descriptor, pages.data(), pages.size() * sector_bytes,
                            file_offset - static_cast<off_t>(skipped));
  if (got < 0) return -1;
  size_bytes = std::min(size_bytes, std::max<std::size_t>(got, skipped) - skipped);
  std::memcpy(to, reinterpret_cast<const std::byte*>(pages.data()) + skipped, size_bytes);
  cufile().bytes_read += size_bytes;
  return static_cast<ssize_t>(size_bytes);
}

void* find(std::string_view name) {
  constexpr cuda::cufile::Api api{driver_open,     handle_register,   handle_deregister,
                                  buffer_register, buffer_deregister, read};
  if (name == cufile().missing_symbol) return nullptr;
  if (name == "cuFileDriverOpen") return reinterpret_cast<void*>(api.driver_open);
  if (name == "cuFileHandleRegister") return reinterpret_cast<void*>(api.handle_register);
  if (name == "cuFileHandleDeregister") return reinterpret_cast<void*>(api.handle_deregister);
  if (name == "cuFileBufRegister") return reinterpret_cast<void*>(api.buffer_register);
  if (name == "cuFileBufDeregister") return reinterpret_cast<void*>(api.buffer_deregister);
  if (name == "cuFileRead") return reinterpret_cast<void*>(api.read);
  return nullptr;
}

}  // namespace

CuFileLibrary& cufile() {
  return machine().cufile;
}

std::size_t cufile_handles() {
  const std::lock_guard lock(machine_mutex());
  return machine().cufile_handles.size();
}

}  // namespace kvactor::test::stand_in

using namespace kvactor::test::stand_in;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

void* __real_dlopen(const char* name, int flags);
void* __real_dlsym(void* library, const char* name);

void* __wrap_dlopen(const char* name, int flags) {
  if (name == nullptr || std::string_view(name) != "libcufile.so.0") {
    return __real_dlopen(name, flags);
  }
  const std::lock_guard lock(machine_mutex());
  ++cufile().loads;
  // A real failure, so that `dlerror` has something to say.
  return cufile().is_missing ? __real_dlopen("/nonexistent/libcufile.so.0", flags) : &cufile();
}

void* __wrap_dlsym(void* library, const char* name) {
  return library == &cufile() ? find(name) : __real_dlsym(library, name);
}
}
// NOLINTEND(readability-identifier-naming)
