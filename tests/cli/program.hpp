#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <sys/types.h>

namespace kvactor::test {

struct Outcome {
  /// 128 and more is a signal, as in a shell.
  int status = 0;
  std::string out;
  std::string err;
};

/// Empty if the file cannot be read.
std::string contents_of(const std::filesystem::path& path);

/// A `kvactor` that has been started. Dropping it kills it.
class Running {
 public:
  Running(pid_t pid, std::string out_path, std::string err_path);
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running();

  /// Waits for a whole line on stdout. Throws, with its stderr, if it ends first.
  [[nodiscard]] std::string first_line() const;
  Outcome wait();
  void signal(int number) const;
  Outcome stop(int number);

 private:
  pid_t pid_;
  std::string out_path_;
  std::string err_path_;
};

/// Runs the built `kvactor` with a folder of its own, and without the user's KVACTOR_ variables or
/// GPUs.
class Program {
 public:
  Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// Writes a file into the folder, and returns its path.
  std::string file(std::string_view name, std::string_view contents) const;

  /// For the runs that follow, as NAME=VALUE.
  void add_variable(const std::string& assignment) { variables_.push_back(assignment); }

  /// Copies the program into the folder, for the runs that follow.
  void run_from_copy();

  Outcome run(std::vector<std::string> arguments, std::string_view input = {}) const;
  /// It dies with the calling thread.
  Running start(std::vector<std::string> arguments, std::string_view input = {}) const;

  /// Also its working directory and its TMPDIR.
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
  std::filesystem::path executable_;
  std::vector<std::string> variables_;
  mutable int runs_ = 0;
};

}  // namespace kvactor::test
