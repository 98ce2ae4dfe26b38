#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include "kvactor/config.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {

/// A network namespace without a name. It goes when this object and its processes have gone.
class Namespace {
 public:
  /// A thread makes it, so that the test's process stays where it is.
  Namespace() {
    std::thread([this] {
      if (unshare(CLONE_NEWNET) != 0) return;
      descriptor_ = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    }).join();
  }
  Namespace(const Namespace&) = delete;
  Namespace& operator=(const Namespace&) = delete;
  ~Namespace() { close(descriptor_); }

  /// For a child process, which gets its own mounts too, and sees only these devices in /sys.
  [[nodiscard]] bool enter() const {
    return setns(descriptor_, CLONE_NEWNET) == 0 && unshare(CLONE_NEWNS) == 0 &&
           mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
           mount("sysfs", "/sys", "sysfs", 0, nullptr) == 0;
  }

  /// Runs `work` on a thread that is inside. A socket that it opens stays there.
  void visit(const std::function<void()>& work) const {
    std::thread([&] {
      if (setns(descriptor_, CLONE_NEWNET) == 0) work();
    }).join();
  }

  void ip(const std::string& arguments) const {
    const std::string command = "PATH=$PATH:/usr/sbin:/sbin ip " + arguments;
    INFO(command);
    REQUIRE(in_child([&] {
              return enter() ? execl("/bin/sh", "sh", "-c", command.c_str(), nullptr) : 1;
            }) == 0);
  }

  [[nodiscard]] std::string path() const {
    return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(descriptor_);
  }

 private:
  int descriptor_ = -1;
};

/// Three hosts on a bridge, which has a namespace of its own and no way out.
class Lan {
 public:
  /// Of IP. With `both`, the last host has only IPv6, and the others have both.
  enum class Versions : std::uint8_t { ipv4, ipv6, both };

  static bool is_allowed() {
    const Namespace trial;
    return in_child([&] { return trial.enter() ? 0 : 1; }) == 0;
  }

  explicit Lan(Versions versions = Versions::ipv4) : versions_(versions) {
    hub_.ip("link add name hub up type bridge");
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      const Namespace& inside = hosts_[host];
      hub_.ip("link add name " + port(host) + " up type veth peer name eth0 netns " +
              inside.path());
      if (has_ipv4(host)) inside.ip("address add " + address(host) + "/24 dev eth0");
      if (versions != Versions::ipv4) {
        inside.ip("address add " + ipv6_address(host) + "/64 dev eth0 nodad");
      }
      inside.ip("link set dev eth0 up");
      inside.ip("link set dev lo up");
      connect(host);
    }
  }

  /// Host 0 leads.
  static Config place(std::size_t host, Config config) {
    config.cluster.leader = address(0) + ":7400";
    config.cluster.listen = address(host) + ":7400";
    return config;
  }

  [[nodiscard]] std::function<bool()> entrance(std::size_t host) const {
    return [this, host] { return hosts_[host].enter(); };
  }

  /// The address under which one host knows another, which is IPv4 if both have that.
  [[nodiscard]] std::string address_seen_from(std::size_t from, std::size_t host) const {
    return has_ipv4(from) && has_ipv4(host) ? address(host) : ipv6_address(host);
  }

  /// Docker gives this bridge the same addresses on every host.
  void add_docker_bridge(std::size_t host) const {
    hosts_[host].ip("link add name docker0 up type bridge");
    hosts_[host].ip("address add 172.17.0.1/16 dev docker0");
    if (versions_ != Versions::ipv4) hosts_[host].ip("address add fd00::1/80 dev docker0 nodad");
  }

  void at_hub(const std::function<void()>& work) const { hub_.visit(work); }

  /// Its link stays up, and its packets are lost.
  void cut_off(std::size_t host) const { hub_.ip("link set dev " + port(host) + " nomaster"); }
  void connect(std::size_t host) const { hub_.ip("link set dev " + port(host) + " master hub"); }

 private:
  static std::string port(std::size_t host) { return "port" + std::to_string(host); }
  static std::string address(std::size_t host) { return "192.0.2." + std::to_string(host + 1); }
  static std::string ipv6_address(std::size_t host) {
    return "2001:db8::" + std::to_string(host + 1);
  }
  [[nodiscard]] bool has_ipv4(std::size_t host) const {
    return versions_ == Versions::ipv4 || (versions_ == Versions::both && host + 1 < hosts_.size());
  }

  Versions versions_;
  Namespace hub_;
  std::array<Namespace, 3> hosts_;
};

}  // namespace kvactor::test
