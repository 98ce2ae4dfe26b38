#include "tests/cli/program.hpp"

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kvactor::test {
namespace {

std::string contents_of(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

std::vector<char*> clean_environment() {
  // First, so that it is found before the user's own.
  static std::string no_gpus = "CUDA_VISIBLE_DEVICES=-1";
  std::vector<char*> variables{no_gpus.data()};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("KVACTOR_")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

}  // namespace

Program::Program() {
  std::string path = std::filesystem::temp_directory_path() / "kvactor-cli-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) throw std::system_error(errno, std::generic_category());
  folder_ = path;
}

Program::~Program() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string Program::file(std::string_view name, std::string_view contents) const {
  const std::filesystem::path path = folder_ / name;
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

Outcome Program::run(std::vector<std::string> arguments, std::string_view input) const {
  arguments.insert(arguments.begin(), KVACTOR_PROGRAM);
  std::vector<char*> argv(arguments.size() + 1);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    argv[index] = arguments[index].data();
  }

  const std::string in = file("stdin", input);
  const std::string out = file("stdout", "");
  const std::string err = file("stderr", "");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, in.c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err.c_str(), O_WRONLY, 0);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), clean_environment().data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), argv[0]);

  int status = 0;
  if (waitpid(child, &status, 0) != child) throw std::system_error(errno, std::generic_category());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), contents_of(out),
          contents_of(err)};
}

}  // namespace kvactor::test
