#include "app/process/child.hpp"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <system_error>
#include <utility>

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "app/input/bad_input.hpp"

namespace kvactor::app {
namespace {

enum class Kind : std::uint64_t { message, failure, bad_input };

struct Header {
  Kind kind = Kind::message;
  std::size_t size_bytes = 0;
};

void write_frame(int descriptor, Kind kind, std::string_view body) {
  const Header header{kind, body.size()};
  const auto frame =
      std::string(reinterpret_cast<const char*>(&header), sizeof header).append(body);
  for (std::size_t done = 0; done < frame.size();) {
    const auto sent = send(descriptor, frame.data() + done, frame.size() - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) done += static_cast<std::size_t>(sent);
  }
}

bool read_all(int descriptor, void* bytes, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const auto got = read(descriptor, static_cast<char*>(bytes) + done, size - done);
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    if (got > 0) done += static_cast<std::size_t>(got);
  }
  return true;
}

// The child must not return: it would run the destructors on its copy of the parent's stack.
[[noreturn]] void run_child(pid_t parent, const Channel& channel,
                            const std::function<void(const Channel&)>& body) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  try {
    body(channel);
    _exit(EXIT_SUCCESS);
  } catch (const std::exception& error) {
    channel.send_failure(error);
  }
  _exit(EXIT_FAILURE);
}

}  // namespace

void Channel::send(std::string_view message) const {
  write_frame(descriptor_, Kind::message, message);
}

void Channel::send_failure(const std::exception& error) const {
  const bool is_bad_input = dynamic_cast<const BadInput*>(&error) != nullptr;
  write_frame(descriptor_, is_bad_input ? Kind::bad_input : Kind::failure, error.what());
}

std::optional<std::string> Channel::receive() const {
  Header header;
  if (!read_all(descriptor_, &header, sizeof header)) return std::nullopt;
  std::string body(header.size_bytes, '\0');
  if (!read_all(descriptor_, body.data(), body.size())) return std::nullopt;
  if (header.kind == Kind::bad_input) throw BadInput(body);
  if (header.kind == Kind::failure) throw std::runtime_error(body);
  return body;
}

Child::Child(std::string name, const std::function<void(const Channel&)>& body)
    : name_(std::move(name)) {
  // Unlike a pipe, a socket can be written without the risk of SIGPIPE.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(), "cannot start " + name_);
  }
  std::fflush(nullptr);
  const pid_t parent = getpid();
  pid_ = fork();
  const int error = errno;
  if (pid_ == 0) {
    close(ends[0]);
    run_child(parent, Channel(ends[1]), body);
  }
  close(ends[1]);
  if (pid_ < 0) {
    close(ends[0]);
    throw std::system_error(error, std::generic_category(), "cannot start " + name_);
  }
  descriptor_ = ends[0];
}

Child::~Child() {
  if (pid_ > 0 && kill(pid_, SIGKILL) == 0) reap();
  close(descriptor_);
}

std::string Child::receive() {
  try {
    if (auto message = Channel(descriptor_).receive()) return *std::move(message);
  } catch (const BadInput& error) {
    throw BadInput(name_ + ": " + error.what());
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(name_ + ": " + error.what());
  }
  throw_end(reap());
}

void Child::finish() {
  // Closing would not do: children forked later have copies of this end.
  shutdown(descriptor_, SHUT_WR);
  if (const int status = reap(); status != 0) throw_end(status);
}

int Child::reap() {
  int status = 0;
  while (pid_ > 0 && waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = 0;
  return status;
}

void Child::throw_end(int status) const {
  throw std::runtime_error(
      WIFSIGNALED(status) ? fmt::format("{} was ended by signal {}", name_, WTERMSIG(status))
                          : fmt::format("{} exited with status {}", name_, WEXITSTATUS(status)));
}

void exec(std::vector<std::string> arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  execvp(pointers[0], pointers.data());
  const int error = errno;
  throw std::system_error(error, std::generic_category(), "cannot run " + arguments[0]);
}

}  // namespace kvactor::app
