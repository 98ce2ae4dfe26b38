#include <memory>

#include <fmt/format.h>

#include "cli/arguments/flags.hpp"
#include "cli/arguments/subcommands.hpp"
#include "cli/commands/config_command.hpp"
#include "cli/commands/doctor_command.hpp"
#include "cli/commands/forget_command.hpp"
#include "cli/commands/keygen_command.hpp"
#include "cli/commands/status_command.hpp"
#include "cli/serve/serve_command.hpp"

namespace kvactor::cli {
namespace {

void exit_unless_zero(int exit_status) {
  if (exit_status != 0) throw CLI::RuntimeError(exit_status);
}

void add_front_end(CLI::App& serve, ServeOptions& options) {
  CLI::Option* http =
      add_text(serve, "--http", options.http, "Answer /metrics, /healthz and Tair's API there")
          ->type_name("HOST:PORT");
  add_text(serve, "--http-token-file", options.access.token_file,
           "The bearer token (default: $KVACTOR_HTTP_TOKEN)")
      ->type_name("FILE")
      ->needs(http);
  serve
      .add_flag_callback(
          "--http-no-token", [&options] { options.access.waives_token = true; },
          "Ask for no token, even beyond loopback")
      ->needs(http);
  CLI::Option* files = add_text(serve, "--file-storage", options.file_storage,
                                "Give Tair's clients file:// URIs in this shared folder")
                           ->type_name("DIR");
  add_number(serve, "--file-storage-size", size_kind, options.file_storage_bytes,
             fmt::format("What those files may add up to (default {})",
                         config::format_size(options.file_storage_bytes)))
      ->needs(files);
}

}  // namespace

void add_config(CLI::App& program) {
  struct Arguments {
    std::optional<std::string> config_file;
    bool json = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = add_command(
      program, "config", "Check a configuration, and print the effective one", arguments->json);
  add_text(command, "FILE", arguments->config_file, "A TOML file (default: $KVACTOR_CONFIG)")
      ->type_name("");
  command.callback(
      [arguments] { exit_unless_zero(run_config(arguments->config_file, arguments->json)); });
}

void add_serve(CLI::App& program, app::StartFrontEnd start_front_end) {
  struct Arguments {
    ServeOptions serve;
    bool json = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  ServeOptions& options = arguments->serve;

  CLI::App& command =
      add_command(program, "serve", "Run a node whose blocks outlive the engines", arguments->json);
  add_cluster(command, options.config.cluster);
  add_memory(command, options.config);
  add_disk(command, options.config);
  add_config_file(command, options.config);
  add_front_end(command, options);
  add_trace(command, options.trace_file);
  command.callback([arguments, start_front_end] {
    run_serve(arguments->serve, start_front_end, arguments->json);
  });
}

void add_keygen(CLI::App& program) {
  struct Arguments {
    std::optional<std::string> credential_file;
    bool json = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = add_command(
      program, "keygen", "Make a credential for a cluster of several hosts", arguments->json);
  add_text(command, "FILE", arguments->credential_file, "A new file (default: cluster.pem)")
      ->type_name("");
  command.callback([arguments] {
    run_keygen(arguments->credential_file.value_or("cluster.pem"), arguments->json);
  });
}

void add_status(CLI::App& program) {
  struct Arguments {
    Config config;
    bool watches = false;
    bool json = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = add_command(program, "status", "Show a running cluster", arguments->json);
  command.add_flag_callback(
      "--watch", [arguments] { arguments->watches = true; }, "Show it again every second");
  add_cluster(command, arguments->config.cluster);
  add_config_file(command, arguments->config);
  command.callback(
      [arguments] { run_status(arguments->config, arguments->watches, arguments->json); });
}

void add_forget(CLI::App& program) {
  struct Arguments {
    Config config;
    std::string forgotten_disk;
    bool json = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = add_command(program, "forget", "Tell a cluster that a disk is gone for good",
                                  arguments->json);
  command.add_option("HOST:PATH", arguments->forgotten_disk, "The disk, as `incomplete` names it")
      ->type_name("")
      ->required();
  add_cluster(command, arguments->config.cluster);
  add_config_file(command, arguments->config);
  command.callback(
      [arguments] { run_forget(arguments->config, arguments->forgotten_disk, arguments->json); });
}

void add_doctor(CLI::App& program) {
  struct Arguments {
    Config config;
    bool json = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command =
      add_command(program, "doctor", "Check this host and the configuration", arguments->json);
  add_cluster(command, arguments->config.cluster);
  add_memory(command, arguments->config);
  add_disk(command, arguments->config);
  add_config_file(command, arguments->config);
  command.callback(
      [arguments] { exit_unless_zero(run_doctor(arguments->config, arguments->json)); });
}

}  // namespace kvactor::cli
