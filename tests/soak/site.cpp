#include "tests/soak/site.hpp"

#include <new>
#include <stdexcept>
#include <system_error>

#include <sys/mman.h>
#include <sys/socket.h>

#include "backends/tls/credential.hpp"

namespace kvactor::soak {
namespace {

void require(bool succeeded, const char* what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace

Site::Site() {
  if (const Status made = backends::net::write_new_credential(path("cluster.pem")); !made) {
    throw std::runtime_error(made.message());
  }
  // The port stays taken between one leader and the next, and each of them can listen on it.
  const int yes = 1;
  require(setsockopt(port_.descriptor(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0,
          "cannot share the leader's port");
  require(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, invitations_.data()) == 0,
          "cannot make a socket pair");
  void* const memory =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "cannot map shared memory");
  board_ = new (memory) Board();
}

Site::~Site() {
  munmap(board_, sizeof(Board));
  for (const int end : invitations_) close(end);
}

Config Site::config_of(const Role& role) const {
  Config config{.memory = {.size = role.pool_bytes},
                .timeouts = {.match = call_timeout,
                             .load = call_timeout,
                             .save = call_timeout,
                             .flush = call_timeout,
                             .peer = peer_timeout,
                             .join = peer_timeout},
                .limits = {.queued_operations = 16, .queued_bytes = 6_MiB},
                .cluster = {.name = "soak",
                            .listen = role.may_lead ? port_.address() : "127.0.0.1:0",
                            .leader = port_.address(),
                            .credential = path("cluster.pem"),
                            .folder = path(role.name.substr(0, 1)),
                            .without_leader = "start",
                            .staging = 16_MiB,
                            .network = role.trusts_network ? "trusted" : "untrusted"},
                .standalone = true};
  if (role.has_disk) config.disk = {.path = path(role.name), .size = 64_MiB};
  return config;
}

std::string Site::path(std::string_view name, std::string_view suffix) const {
  return (folder_.path() / name).string().append(suffix);
}

void Site::invite(const Invitation& invitation) const {
  (void)send(invitations_[0], &invitation, sizeof invitation, 0);
}

std::optional<Invitation> Site::take_invitation() const {
  Invitation invitation;
  if (recv(invitations_[1], &invitation, sizeof invitation, 0) <= 0) return std::nullopt;
  return invitation;
}

}  // namespace kvactor::soak
