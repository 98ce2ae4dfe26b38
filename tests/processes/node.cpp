#include "tests/processes/node.hpp"

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <mutex>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <type_traits>

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "backends/transport/endpoint.hpp"
#include "tests/processes/engine.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

using namespace std::chrono_literals;
using enum Code;

constexpr std::chrono::milliseconds patience = 60s;
/// In a node's process, the socket to the test.
constexpr int test_socket = 3;
/// The numbers below it are for traffic.
constexpr std::uint64_t first_fresh_chain = 1000;

/// A runtime that is never destroyed leaves allocations in UCX that LeakSanitizer cannot trace.
bool leaks_on_purpose = false;

/// A closure and the function that calls it. A fork has its code at the same addresses.
struct Order {
  void (*obey)(Engine&, const void*) = nullptr;
  alignas(std::max_align_t) std::array<std::byte, 1024> closure{};
};

template <class T>
void transmit(int socket, const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  (void)send(socket, &value, sizeof value, MSG_NOSIGNAL);
}

[[noreturn]] void serve(const Config& config) {
  Engine engine;
  transmit(test_socket, answer_of(start_engine(engine, config)));
  for (Order order; recv(test_socket, &order, sizeof order, 0) > 0;) {
    order.obey(engine, order.closure.data());
  }
  _exit(0);
}

/// Drops the test's sockets, and Catch's signal handlers.
bool leave_test(pid_t test, int socket) {
  for (const int signal : {SIGABRT, SIGFPE, SIGILL, SIGINT, SIGSEGV, SIGTERM}) {
    (void)std::signal(signal, SIG_DFL);
  }
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || dup2(socket, test_socket) < 0) return false;
  closefrom(test_socket + 1);
  return getppid() == test;
}

}  // namespace

Chain fresh_chain() {
  static std::uint64_t next = first_fresh_chain;
  return {next++};
}

std::ostream& operator<<(std::ostream& out, const Answer& answer) {
  out << to_string(answer.code) << " [";
  for (const Code code : answer.blocks) out << ' ' << to_string(code);
  return out << " ] " << answer.message.data();
}

// ---- The process

template <class T>
T Node::receive() {
  pollfd readable{socket_, POLLIN, 0};
  T value{};
  if (poll(&readable, 1, static_cast<int>(patience.count())) != 1) {
    throw std::runtime_error("a node does not answer");
  }
  if (recv(socket_, &value, sizeof value, 0) <= 0) throw std::runtime_error("a node has crashed");
  return value;
}

/// The command must capture by value.
template <class Command>
void Node::send_command(Command command) {
  static_assert(std::is_trivially_copyable_v<Command> && sizeof command <= sizeof Order::closure);
  Order order{
      [](Engine& engine, const void* closure) { (*static_cast<const Command*>(closure))(engine); }};
  new (order.closure.data()) Command(command);
  transmit(socket_, order);
}

template <class Command>
auto Node::run(Command command) {
  send_command([command](Engine& engine) { transmit(test_socket, command(engine)); });
  return receive<std::invoke_result_t<Command, Engine&>>();
}

Node::Node(Config config, std::function<bool()> prepare)
    : config_(std::move(config)), prepare_(std::move(prepare)) {
  start();
}

Node::~Node() {
  kill();
  close(socket_);
}

void Node::start() {
  std::array<int, 2> ends{};
  REQUIRE(pid_ == 0);
  REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0);
  close(std::exchange(socket_, ends[0]));
  pid_ = start_child([&, test = getpid()]() noexcept {
    if ((!prepare_ || prepare_()) && leave_test(test, ends[1])) serve(config_);
    return 1;
  });
  close(ends[1]);
  try {
    const auto started = receive<Answer>();
    if (started != ok) throw std::runtime_error(Catch::Detail::stringify(started));
  } catch (...) {
    kill();
    close(std::exchange(socket_, -1));
    throw;
  }
}

void Node::kill() {
  const pid_t pid = std::exchange(pid_, 0);
  if (pid <= 0) return;
  int status = 0;
  ::kill(pid, SIGKILL);
  waitpid(pid, &status, 0);
  if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL) {
    FAIL_CHECK("a node had ended by itself, with wait status " << status);
  }
}

void Node::expect_clean_exit() {
  int status = -1;
  REQUIRE(eventually([&] { return waitpid(pid_, &status, WNOHANG) == pid_; }));
  pid_ = 0;
  CHECK(status == 0);
}

void Node::stop() {
  send_command([](Engine& engine) {
    engine.runtime.shutdown();
    _exit(0);
  });
  expect_clean_exit();
}

void Node::exit_abruptly(bool is_static) {
  send_command([is_static](Engine& engine) {
    static Runtime destroyed_at_exit;
    if (is_static) destroyed_at_exit = std::move(engine.runtime);
    leaks_on_purpose = !is_static;
    std::exit(0);
  });
  expect_clean_exit();
}

void Node::freeze() const {
  REQUIRE(pid_ > 0);
  siginfo_t stopped{};
  ::kill(pid_, SIGSTOP);
  waitid(P_PID, static_cast<id_t>(pid_), &stopped, WSTOPPED | WEXITED | WNOWAIT);
  REQUIRE(stopped.si_code == CLD_STOPPED);
}

void Node::thaw() const {
  REQUIRE(pid_ > 0);
  ::kill(pid_, SIGCONT);
}

Code Node::fork_child() {
  send_command([](Engine& engine) {
    start_child([&] {
      transmit(test_socket, engine.cache.match(keys_of({})).wait().code());
      pollfd hung_up{test_socket, POLLRDHUP, 0};
      return poll(&hung_up, 1, -1);
    });
  });
  return receive<Code>();
}

void Node::use_up_descriptors() {
  REQUIRE(run([](Engine& engine) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 256;
    setrlimit(RLIMIT_NOFILE, &limit);
    for (int copy = 0; (copy = dup(test_socket)) >= 0;) engine.hoarded_descriptors.push_back(copy);
    return errno == EMFILE;
  }));
}

void Node::free_descriptors() {
  run([](Engine& engine) {
    for (const int each : std::exchange(engine.hoarded_descriptors, {})) close(each);
    return true;
  });
}

// ---- Calls

Answer Node::save(Chain chain) {
  return run([=](Engine& engine) {
    Blocks bytes = bytes_of(chain);
    return answer_of(engine.cache.save(keys_of(chain), bytes));
  });
}

Answer Node::load(Chain chain, Parts parts) {
  const Answer answer = run([=](Engine& engine) {
    Blocks expected = bytes_of(chain, parts);
    return load_and_compare(engine.cache, chain, parts, expected);
  });
  REQUIRE(answer.wrong_blocks == 0);
  return answer;
}

Answer Node::match(Chain chain) {
  return run([=](Engine& engine) {
    return answer_of(engine.cache.match(keys_of(chain), Query::batch()));
  });
}

Answer Node::remove(Chain chain) {
  return run([=](Engine& engine) { return answer_of(engine.cache.remove(keys_of(chain))); });
}

Answer Node::reset() {
  return run([](Engine& engine) { return answer_of(engine.cache.reset().wait()); });
}

Answer Node::flush() {
  return run([](Engine& engine) { return answer_of(engine.cache.flush().wait()); });
}

Answer Node::begin_write(Chain chain, Duration expiry) {
  return run([=](Engine& engine) {
    return keep_session(engine, engine.cache.begin_write(keys_of(chain), expiry));
  });
}

Text Node::token() {
  return run([](Engine& engine) { return text_of(engine.session.token()); });
}

Answer Node::join_write(const Text& token, Chain chain) {
  return run([=](Engine& engine) {
    return keep_session(engine, engine.cache.join_write(token.data(), keys_of(chain)));
  });
}

Answer Node::write(Chain chain, Parts parts) {
  return run([=](Engine& engine) {
    Blocks bytes = bytes_of(chain, parts);
    return answer_of(engine.cache.write(engine.session, bytes, options_for(parts)));
  });
}

Answer Node::finish_write() {
  return run([](Engine& engine) { return answer_of(engine.cache.finish_write(engine.session)); });
}

// ---- Traffic and measures

void Node::start_traffic(Traffic traffic) {
  send_command([=](Engine& engine) {
    std::thread(make_traffic, std::ref(engine), engine.cache, traffic).detach();
  });
}

Tally Node::tally() {
  const Tally tally = run([](Engine& engine) {
    const std::lock_guard lock(engine.mutex);
    return engine.tally;
  });
  REQUIRE(tally.wrong_blocks == 0);
  REQUIRE(tally.surprise == ok);
  return tally;
}

bool Node::goes_on(std::uint64_t rounds) {
  return eventually([this, goal = tally().rounds + rounds] { return tally().rounds >= goal; });
}

Statistics Node::statistics() {
  return run([](Engine& engine) { return engine.runtime.statistics(); });
}

Footprint Node::footprint() {
  return run([](Engine& /*engine*/) {
    Footprint footprint{.descriptors = descriptors_of("")};
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find('/') != std::string::npos) ++footprint.mappings;
    }
    return footprint;
  });
}

std::vector<std::string> Node::ports() {
  const Text text = run([](Engine& /*engine*/) {
    std::string list;
    for (const auto& [entry, target] : open_descriptors()) {
      const int descriptor = std::stoi(std::filesystem::path(entry).filename());
      int listens = 0;
      socklen_t size_bytes = sizeof listens;
      getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size_bytes);
      const auto endpoint = backends::net::Endpoint::of(descriptor);
      if (listens != 0 && endpoint.family() != AF_UNIX) list += endpoint.address() + ' ';
    }
    return text_of(list);
  });
  std::istringstream words(text.data());
  return {std::istream_iterator<std::string>(words), std::istream_iterator<std::string>()};
}

bool Node::comes_to_see(std::uint64_t nodes) {
  return eventually([&] {
    const Statistics::Cluster cluster = statistics().cluster;
    return cluster.has_leader && cluster.nodes == nodes;
  });
}

bool shares(Node& writer, Node& reader) {
  const Chain chain = fresh_chain();
  const Answer saved = writer.save(chain);
  const Answer loaded = reader.load(chain);
  if (saved == ok && loaded == ok) return true;
  UNSCOPED_INFO("save: " << saved << ", load: " << loaded);
  return false;
}

bool comes_to_share(Node& writer, Node& reader) {
  const auto hits = [&] {
    const Chain chain = fresh_chain();
    return writer.save(chain) == ok && reader.load(chain) == ok;
  };
  return eventually(hits) || shares(writer, reader);
}

}  // namespace kvactor::test

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int __lsan_is_turned_off() {
  return kvactor::test::leaks_on_purpose ? 1 : 0;
}
