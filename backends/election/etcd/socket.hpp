#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include <netdb.h>

#include "kvactor/result.hpp"

namespace kvactor::backends::etcd {

/// Thrown within this folder, and turned into a `Status` before it leaves.
class Failure : public std::runtime_error {
 public:
  explicit Failure(const std::string& cause, Code code = Code::unreachable)
      : std::runtime_error(cause), code_(code) {}

  [[nodiscard]] Code code() const { return code_; }

 private:
  Code code_;
};

/// One that a forked child does not keep.
class Descriptor {
 public:
  static Descriptor event();
  static Descriptor tcp(int family);

  Descriptor() = default;
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  [[nodiscard]] int number() const { return number_; }

 private:
  template <class Open>
  static Descriptor make(Open open);

  int number_ = -1;
};

/// What ends a wait.
struct Patience {
  std::chrono::steady_clock::time_point deadline;
  /// A descriptor that becomes readable to cancel it, or -1.
  int interruption = -1;
};

struct Address {
  using Found = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

  /// Takes HOST:PORT or [IPV6]:PORT.
  static Address parse(std::string_view text);

  /// Once begun it takes as long as the system's resolver does, so `interruption` is checked first.
  [[nodiscard]] Found look_up(int interruption) const;

  std::string host;
  std::uint16_t port = 0;
};

/// A TCP connection that raises no signal.
class Socket {
 public:
  /// Tries the addresses of the list in turn, each with an equal share of the time that is left.
  Socket(const addrinfo& first, const Patience& patience);

  /// That the other end has closed shows in `receive`, after whatever it gave as its reason.
  void send(std::string_view bytes, const Patience& patience);
  /// Returns 0 once the other end has closed.
  std::size_t receive(std::span<char> buffer, const Patience& patience);
  /// Whether it is open and has nothing to read.
  [[nodiscard]] bool is_idle() const;

 private:
  int connect(const addrinfo& to, const Patience& patience);
  [[nodiscard]] bool is_ready_in_time(short events, const Patience& patience) const;
  void wait(short events, const Patience& patience) const;

  Descriptor descriptor_;
};

}  // namespace kvactor::backends::etcd
