#pragma once

// Each function adds one subcommand to the program: its flags, and a callback that runs it.

#include "app/http/front_end.hpp"
#include "app/input/command_line.hpp"

namespace kvactor::cli {

// In workloads.cpp: the subcommands that put a load on a cache.
void add_demo(CLI::App& program);
void add_replay(CLI::App& program);
void add_bench(CLI::App& program);

// In operations.cpp: the subcommands that set up, run and inspect nodes.
void add_config(CLI::App& program);
void add_serve(CLI::App& program, app::StartFrontEnd start_front_end);
void add_keygen(CLI::App& program);
void add_status(CLI::App& program);
void add_forget(CLI::App& program);
void add_doctor(CLI::App& program);

}  // namespace kvactor::cli
