#include "bench/baselines/tool.hpp"

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include "app/process/child.hpp"

namespace kvactor::bench {

bool is_on_path(std::string_view program) {
  const char* const path = std::getenv("PATH");
  std::istringstream folders(path == nullptr ? "" : path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access((std::filesystem::path(folder) / program).c_str(), X_OK) == 0) return true;
  }
  return false;
}

void exec_with_output(std::vector<std::string> arguments, const std::filesystem::path& output) {
  const int file = open(output.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (file >= 0 && dup2(file, STDOUT_FILENO) >= 0 && dup2(file, STDERR_FILENO) >= 0) {
    app::exec(std::move(arguments));
  }
  const int error = errno;
  throw std::system_error(error, std::generic_category(), "cannot run " + arguments[0]);
}

std::string read_output(const std::filesystem::path& output) {
  std::ostringstream text;
  text << std::ifstream(output).rdbuf();
  return text.str();
}

}  // namespace kvactor::bench
