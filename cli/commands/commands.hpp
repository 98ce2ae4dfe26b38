#pragma once

// The subcommands of `kvactor`. Each prints its result on stdout, as one object with `json`. Those
// that return no exit status throw if they fail.

#include <cstdint>
#include <optional>
#include <string>

#include "app/http/access.hpp"
#include "app/http/front_end.hpp"
#include "kvactor/config.hpp"

namespace kvactor::cli {

struct ReplayOptions;
struct SweepOptions;

struct DemoOptions {
  std::uint64_t requests = 2000;
  std::uint64_t seed = 1;
};

struct ServeOptions {
  Config config;
  std::optional<std::string> http;
  app::http::AccessOptions access;
  std::optional<std::string> trace_file;
  std::optional<std::string> file_storage;
  std::uint64_t file_storage_bytes = 16_GiB;
};

/// Replays a generated trace.
void run_demo(const DemoOptions& options, bool json);
void run_replay(const std::string& path, const ReplayOptions& options, bool json);
/// `kvactor replay --sweep`.
void run_sweep(const std::string& path, const SweepOptions& options, std::uint64_t block_bytes,
               bool json);

/// Prints the effective configuration, with its warnings and errors on stderr. Returns the exit
/// status: 0, 2 for a bad configuration, 1 for another failure.
int run_config(const std::optional<std::string>& file, bool json);

/// Returns after SIGTERM or SIGINT. The process must have no other thread yet.
void run_serve(const ServeOptions& options, app::StartFrontEnd start_front_end, bool json);

/// Writes a new credential. It fails if the file exists.
void run_keygen(const std::string& path, bool json);
/// With `watches`, it shows the cluster every second until it is stopped.
void run_status(const Config& config, bool watches, bool json);
/// Tells the cluster that the disk at `place`, HOST:PATH, is gone for good.
void run_forget(const Config& config, const std::string& place, bool json);

/// Checks this host against a configuration. It may run beside a node with the same configuration:
/// it takes neither that node's port nor its folder, and only a few MiB of memory. Returns the exit
/// status.
int run_doctor(const Config& config, bool json);

}  // namespace kvactor::cli
