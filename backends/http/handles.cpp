#include "backends/http/handles.hpp"

#include <algorithm>
#include <filesystem>
#include <string>

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "backends/process/exit.hpp"
#include "backends/process/standard_streams.hpp"

namespace kvactor::backends::http {
namespace {

/// This process's non-blocking Unix sockets that would survive `exec`.
std::vector<int> inheritable_unix_sockets() {
  std::vector<int> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int number = std::stoi(entry.path().filename());
    int family = 0;
    socklen_t size_bytes = sizeof family;
    if (fcntl(number, F_GETFD) == 0 && (fcntl(number, F_GETFL) & O_NONBLOCK) != 0 &&
        getsockopt(number, SOL_SOCKET, SO_DOMAIN, &family, &size_bytes) == 0 && family == AF_UNIX) {
      found.push_back(number);
    }
  }
  return found;
}

}  // namespace

Handles::Handles(const Curl& curl, bool uses_tls) : curl_(curl), uses_tls_(uses_tls) {
  (void)run([&] {
    // The libcurl of Debian 12 opens its wakeup sockets without close-on-exec, and no call gives
    // their numbers. So they are found as the pair that appears here. If more appear, some are the
    // host's, and all are left alone. Version 8 may open no sockets, so a pair proves nothing
    // there.
    ForkGuard one_at_a_time;
    occupy_closed_streams();
    const std::vector<int> before = inheritable_unix_sockets();
    multi_ = curl_.multi_init();
    wakeup_sockets_ = inheritable_unix_sockets();
    std::erase_if(wakeup_sockets_, [&](int each) { return std::ranges::count(before, each) > 0; });
    const bool is_version_7 = curl_.version_info(CURLVERSION_NOW)->version_num >> 16U == 7;
    if (!is_version_7 || wakeup_sockets_.size() != 2) wakeup_sockets_.clear();
    for (const int socket : wakeup_sockets_) {
      fcntl(socket, F_SETFD, FD_CLOEXEC);
      one_at_a_time.close_in_children(socket);
    }

    easy_ = curl_.easy_init();
    if (easy_ == nullptr || multi_ == nullptr) return;
    curl_.multi_setopt(multi_, CURLMOPT_MAXCONNECTS, 1L);
    curl_.easy_setopt(easy_, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_.easy_setopt(easy_, CURLOPT_OPENSOCKETDATA, this);
    curl_.easy_setopt(easy_, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
    curl_.easy_setopt(easy_, CURLOPT_CLOSESOCKETDATA, this);
    curl_.easy_setopt(easy_, CURLOPT_NOSIGNAL, 1L);
    // The multi handle learns that option only from a handle that is added to it. Without it, its
    // cleanup replaces the host's SIGPIPE handler for a moment.
    curl_.multi_add_handle(multi_, easy_);
    curl_.multi_remove_handle(multi_, easy_);
  });
}

Handles::~Handles() {
  (void)run([&] {
    for (const int socket : wakeup_sockets_) ForkGuard().forget(socket);
    curl_.easy_cleanup(easy_);
    curl_.multi_cleanup(multi_);
  });
}

bool Handles::run(const std::function<void()>& calls) {
  const ExitGuard step;
  if (uses_tls_ && step.is_too_late()) return false;
  const ForkHold hold;
  calls();
  return true;
}

bool Handles::has_idle_connection() const {
  if (connections_.empty()) return false;
  pollfd watched{connections_.back(), POLLIN, 0};
  return poll(&watched, 1, 0) == 0;
}

CURLMcode Handles::wait(int longest_ms, int least_bytes) {
  const auto wake_at = [&](int size_bytes) {
    if (least_bytes <= 1) return;
    for (const int connection : connections_) {
      setsockopt(connection, SOL_SOCKET, SO_RCVLOWAT, &size_bytes, sizeof size_bytes);
    }
  };
  wake_at(least_bytes);
  const CURLMcode code = curl_.multi_poll(multi_, nullptr, 0, longest_ms, nullptr);
  // libcurl polls too before it reads, and must find whatever has come.
  wake_at(1);
  return code;
}

curl_socket_t Handles::open_socket(void* self, curlsocktype /*purpose*/,
                                   curl_sockaddr* address) noexcept {
  auto& handles = *static_cast<Handles*>(self);
  occupy_closed_streams();
  const int opened = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
  if (opened < 0) return CURL_SOCKET_BAD;
  ForkGuard().close_in_children(opened);
  handles.connections_.push_back(opened);
  return opened;
}

int Handles::close_socket(void* self, curl_socket_t socket) noexcept {
  auto& handles = *static_cast<Handles*>(self);
  std::erase(handles.connections_, socket);
  ForkGuard().close(socket);
  return 0;
}

}  // namespace kvactor::backends::http
