#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace kvactor::test {

struct Outcome {
  /// 128 and more is a signal, as in a shell.
  int status = 0;
  std::string out;
  std::string err;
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

  Outcome run(std::vector<std::string> arguments, std::string_view input = {}) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace kvactor::test
