#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "app/http/access.hpp"
#include "app/http/front_end.hpp"
#include "kvactor/config.hpp"

namespace kvactor::cli {

struct ServeOptions {
  Config config;
  std::optional<std::string> http;
  app::http::AccessOptions access;
  std::optional<std::string> trace_file;
  std::optional<std::string> file_storage;
  std::uint64_t file_storage_bytes = 16_GiB;
};

/// `kvactor serve`: returns after SIGTERM or SIGINT, and throws if it could not start. The process
/// must have no other thread yet.
void run_serve(const ServeOptions& options, app::StartFrontEnd start_front_end, bool json);

}  // namespace kvactor::cli
