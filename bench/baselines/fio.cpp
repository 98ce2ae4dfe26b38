#include "bench/baselines/fio.hpp"

#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <fcntl.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kvactor::bench {
namespace {

constexpr const char* report_name = "fio.json";

/// Runs fio with `folder` as its working directory, since fio would split a path at its colons.
bool run(const std::filesystem::path& folder, std::vector<std::string> arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = posix_spawnp(&child, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  return error == 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

double run_fio(const FioJob& job) {
  const bool reads = job.direction == Direction::load;
  std::vector<std::string> arguments{
      "env",
      fmt::format("GLIBC_TUNABLES=glibc.malloc.hugetlb={:d}", job.uses_huge_pages),
      "fio",
      "--name=baseline",
      "--filename=fio.data",
      "--output-format=json",
      fmt::format("--output={}", report_name),
      reads ? "--rw=randread" : "--rw=write",
      fmt::format("--end_fsync={:d}", !reads),
      fmt::format("--size={}", job.total_bytes),
      fmt::format("--bs={}", job.request_bytes),
      fmt::format("--iodepth={}", job.depth),
      fmt::format("--direct={:d}", job.uses_direct_io),
      job.uses_io_uring ? "--ioengine=io_uring" : "--ioengine=libaio",
  };
  if (!run(job.folder, std::move(arguments))) throw std::runtime_error("fio failed");
  const auto report = nlohmann::json::parse(std::ifstream(job.folder / report_name));
  const auto& figures = report.at("jobs").at(0).at(reads ? "read" : "write");
  return static_cast<double>(job.total_bytes) / figures.at("bw_bytes").get<double>();
}

}  // namespace kvactor::bench
