#include "tests/cli/program.hpp"

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kvactor::test {
namespace {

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

std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

Program::Program() : executable_(KVACTOR_PROGRAM) {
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

void Program::run_from_copy() {
  executable_ = folder_ / "kvactor";
  std::filesystem::copy_file(KVACTOR_PROGRAM, executable_);
}

Running Program::start(std::vector<std::string> arguments, std::string_view input) const {
  arguments.insert(arguments.begin(), executable_);
  std::vector<char*> argv(arguments.size() + 1);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    argv[index] = arguments[index].data();
  }

  const std::string run = std::to_string(++runs_);
  const std::string in = file("stdin-" + run, input);
  const std::string out = file("stdout-" + run, "");
  const std::string err = file("stderr-" + run, "");
  std::vector<std::string> own = variables_;
  own.push_back("TMPDIR=" + folder_.string());
  std::vector<char*> variables = clean_environment();
  for (std::string& variable : own) variables.insert(variables.begin(), variable.data());

  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), argv[0]);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open(in.c_str(), O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(open(out.c_str(), O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
    dup2(open(err.c_str(), O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    if (chdir(folder_.c_str()) == 0) execve(argv[0], argv.data(), variables.data());
    _exit(127);
  }
  return {child, out, err};
}

Outcome Program::run(std::vector<std::string> arguments, std::string_view input) const {
  return start(std::move(arguments), input).wait();
}

Running::Running(pid_t pid, std::string out_path, std::string err_path)
    : pid_(pid), out_path_(std::move(out_path)), err_path_(std::move(err_path)) {}

Running::~Running() {
  if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
}

std::string Running::first_line() const {
  for (;;) {
    siginfo_t ended{};
    waitid(P_PID, static_cast<id_t>(pid_), &ended, WEXITED | WNOHANG | WNOWAIT);
    const std::string out = contents_of(out_path_);
    if (const auto end = out.find('\n'); end != std::string::npos) return out.substr(0, end);
    if (ended.si_pid != 0) throw std::runtime_error("it ended: " + contents_of(err_path_));
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

Outcome Running::wait() {
  int status = 0;
  if (pid_ == 0) throw std::logic_error("it has ended already");
  if (waitpid(std::exchange(pid_, 0), &status, 0) < 0) {
    throw std::system_error(errno, std::generic_category());
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), contents_of(out_path_),
          contents_of(err_path_)};
}

void Running::signal(int number) const {
  if (pid_ > 0) kill(pid_, number);
}

Outcome Running::stop(int number) {
  signal(number);
  return wait();
}

}  // namespace kvactor::test
