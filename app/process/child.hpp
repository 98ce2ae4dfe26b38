#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <sys/types.h>

namespace kvactor::app {

/// One end of the socket between a parent and its child. It does not own the descriptor.
class Channel {
 public:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}

  /// If the other end has gone, the next `receive` says so.
  void send(std::string_view message) const;
  /// Makes the other end's `receive` throw this too, as `BadInput` if it is one.
  void send_failure(const std::exception& error) const;
  /// Waits for a message. Returns nothing if the other end has exited or hung up.
  [[nodiscard]] std::optional<std::string> receive() const;

 private:
  int descriptor_;
};

/// A forked process, which is killed if this object or this process ends before it. Only a process
/// with one thread may make one.
class Child {
 public:
  /// Forks, and runs `body` in the child. Error messages start with `name`.
  Child(std::string name, const std::function<void(const Channel&)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  void send(std::string_view message) const { Channel(descriptor_).send(message); }
  /// Waits for a message. Throws what the body threw, or an error that says how the process ended.
  std::string receive();
  /// Hangs up, and waits for the body to return. Throws if it did not.
  void finish();

 private:
  /// Waits for the process to end, and returns its `waitpid` status.
  int reap();
  [[noreturn]] void throw_end(int status) const;

  std::string name_;
  int descriptor_ = -1;
  pid_t pid_ = 0;
};

/// Replaces this process with the program that the first argument names, as `execvp` does. Throws
/// if it cannot be run.
[[noreturn]] void exec(std::vector<std::string> arguments);

}  // namespace kvactor::app
