#pragma once

#include <array>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kvactor::test {

/// A loopback port that is held while this lives. It refuses connections until it listens.
class LoopbackPort {
 public:
  LoopbackPort() {
    sockaddr_in bound{};
    bound.sin_family = AF_INET;
    bound.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof bound;
    auto* const any = reinterpret_cast<sockaddr*>(&bound);
    if (bind(descriptor_, any, size) != 0 || getsockname(descriptor_, any, &size) != 0) {
      throw std::runtime_error("there is no free loopback port");
    }
    address_ = "127.0.0.1:" + std::to_string(ntohs(bound.sin_port));
  }
  LoopbackPort(const LoopbackPort&) = delete;
  LoopbackPort& operator=(const LoopbackPort&) = delete;
  ~LoopbackPort() { close(descriptor_); }

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  int descriptor_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string address_;
};

/// A real etcd of one member, on loopback. It ends with this object, or with the thread that
/// started it. Throws if it does not start.
class Etcd {
 public:
  /// The paths of PEM files. With an `authority`, clients need a certificate from it.
  struct Tls {
    std::string certificate;
    std::string key;
    std::string authority;
  };

  Etcd() : Etcd(Tls{}) {}
  explicit Etcd(Tls tls) : tls_(std::move(tls)) {
    if (mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("cannot make " + folder_);
    // Another process may take a port between its release here and etcd's start.
    for (int attempt = 0; attempt < 3; ++attempt) {
      std::filesystem::remove_all(folder_ + "/data");
      choose_ports();
      if (launch()) return;
    }
    const auto said = log();
    std::filesystem::remove_all(folder_);
    throw std::runtime_error("etcd did not start (is etcd-server installed?)\n" + said);
  }
  Etcd(const Etcd&) = delete;
  Etcd& operator=(const Etcd&) = delete;
  ~Etcd() {
    kill();
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  /// HOST:PORT.
  [[nodiscard]] const std::string& address() const { return address_; }

  /// It keeps its connections, and answers nothing.
  void freeze() const {
    if (pid_ > 0 && ::kill(pid_, SIGSTOP) == 0) waitpid(pid_, nullptr, WUNTRACED);
  }
  void thaw() const {
    if (pid_ > 0) ::kill(pid_, SIGCONT);
  }
  void kill() {
    if (pid_ > 0 && ::kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
    pid_ = 0;
  }
  /// After `kill`: at the same address, with the same data.
  void start() {
    if (pid_ == 0 && !launch()) throw std::runtime_error("etcd did not start again\n" + log());
  }

 private:
  void choose_ports() {
    const LoopbackPort for_clients;
    const LoopbackPort for_members;
    address_ = for_clients.address();
    member_url_ = "http://" + for_members.address();
  }

  [[nodiscard]] std::vector<std::string> arguments() const {
    const auto url = (tls_.certificate.empty() ? "http://" : "https://") + address_;
    // The shortest lease is one and a half election timeouts, rounded up to a second.
    std::vector<std::string> all{"etcd",
                                 "--data-dir=" + folder_ + "/data",
                                 "--listen-client-urls=" + url,
                                 "--advertise-client-urls=" + url,
                                 "--listen-peer-urls=" + member_url_,
                                 "--initial-advertise-peer-urls=" + member_url_,
                                 "--initial-cluster=default=" + member_url_,
                                 "--heartbeat-interval=20",
                                 "--election-timeout=200"};
    if (!tls_.certificate.empty()) {
      all.insert(all.end(), {"--cert-file=" + tls_.certificate, "--key-file=" + tls_.key});
    }
    if (!tls_.authority.empty()) {
      all.insert(all.end(), {"--client-cert-auth", "--trusted-ca-file=" + tls_.authority});
    }
    return all;
  }

  bool launch() {
    auto words = arguments();
    std::vector<char*> argv(words.size() + 1);
    for (std::size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
    // ETCD_* and proxy variables would change what it does.
    std::array<char*, 1> no_variables{};
    const int output =
        open((folder_ + "/log").c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(output, STDOUT_FILENO);
      dup2(output, STDERR_FILENO);
      if (getppid() == parent) execvpe(argv[0], argv.data(), no_variables.data());
      _exit(127);
    }
    close(output);
    return pid_ > 0 && becomes_ready();
  }

  bool becomes_ready() {
    using namespace std::chrono;
    for (const auto end = steady_clock::now() + 60s; steady_clock::now() < end;) {
      if (waitpid(pid_, nullptr, WNOHANG) != 0) {
        pid_ = 0;
        return false;
      }
      if (log().find("ready to serve client requests") != std::string::npos) return true;
      std::this_thread::sleep_for(10ms);
    }
    kill();
    return false;
  }

  [[nodiscard]] std::string log() const {
    std::ostringstream text;
    text << std::ifstream(folder_ + "/log").rdbuf();
    return text.str();
  }

  Tls tls_;
  std::string folder_ = std::filesystem::temp_directory_path() / "kvactor-etcd-XXXXXX";
  std::string address_;
  std::string member_url_;
  pid_t pid_ = 0;
};

}  // namespace kvactor::test
