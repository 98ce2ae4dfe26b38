#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "cuda/cufile_api.hpp"

namespace kvactor::cuda {

/// The cuFile library, and the files that a node has registered with it. Any thread that may block
/// can call it, inside a `Driver::Scope`.
class CuFile {
 public:
  /// Keeps a file open and registered. It must not outlive its `CuFile`.
  using File = std::shared_ptr<const cufile::Handle>;

  /// Loads the library and opens its driver on the first call. Neither is ever closed, since the
  /// engine may be using them too. A failure is final.
  bool start();
  /// Requires that `start` has succeeded.
  [[nodiscard]] const cufile::Api& api() const { return api_; }

  /// Registers a file, or returns null if cuFile refuses it. Requires that `start` has succeeded.
  File open(std::shared_ptr<const int> descriptor);

  /// Logs why loads cannot use cuFile, the first time only.
  void report(std::string_view reason);

 private:
  /// cuFile refuses to register a descriptor twice, so all readers share one registration.
  struct Registration {
    cufile::Handle handle = nullptr;
    std::size_t users = 0;
  };

  bool connect();
  void close(int descriptor);

  std::once_flag once_;
  bool started_ = false;
  cufile::Api api_;
  std::atomic<bool> has_reported_{false};

  std::mutex mutex_;
  std::map<int, Registration> registrations_;
};

}  // namespace kvactor::cuda
