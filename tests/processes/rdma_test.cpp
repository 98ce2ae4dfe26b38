#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>

#include <fcntl.h>
#include <sys/mman.h>

#include "backends/file/posix_file.hpp"
#include "tests/processes/node.hpp"
#include "tests/processes/site.hpp"
#include "tests/rdma/guest.hpp"

// Real nodes on real verbs. These cases are hidden, and `./dev test rdma` runs them in its virtual
// machine. The nodes meet on loopback, so only blocks can pass the devices.

namespace kvactor::test {
namespace {

constexpr std::uint64_t packets_of_a_chain = chain_bytes / packet_bytes;

Config on_rdma(Config config) {
  config.cluster.network = "trusted";
  return config;
}

std::uint64_t packets_sent_by(const std::function<void()>& act) {
  const std::uint64_t before = sent_packets(0) + sent_packets(1);
  act();
  return sent_packets(0) + sent_packets(1) - before;
}

/// Collects what a node writes to stderr, and shows it at the end.
class NodeOutput {
 public:
  NodeOutput() = default;
  NodeOutput(const NodeOutput&) = delete;
  NodeOutput& operator=(const NodeOutput&) = delete;
  ~NodeOutput() {
    std::cerr << text();
    close(file_);
  }

  /// For the node's `prepare`.
  [[nodiscard]] bool take_stderr() const { return dup2(file_, STDERR_FILENO) >= 0; }

  [[nodiscard]] std::string text() const {
    std::ifstream file(backends::path_of(file_));
    return {std::istreambuf_iterator<char>(file), {}};
  }

 private:
  int file_ = memfd_create("stderr", 0);
};

TEST_CASE("blocks go both ways over verbs, and a killed holder's are misses", "[.verbs]") {
  const Site site;
  Node engine(on_rdma(without_pool(site.leader())));
  Node holder(on_rdma(site.member(1)));
  REQUIRE(comes_to_share(holder, engine));

  const Chain chain = fresh_chain();
  CHECK(packets_sent_by([&] { CHECK(engine.save(chain) == Code::ok); }) >= packets_of_a_chain);
  CHECK(packets_sent_by([&] { CHECK(engine.load(chain) == Code::ok); }) >= packets_of_a_chain);
  CHECK(holder.load(chain) == Code::ok);

  engine.start_traffic({.saves = true, .loads = true, .chains = 2});
  REQUIRE(engine.goes_on(3));
  holder.kill();
  CHECK(engine.load(chain).all({Code::miss, Code::unreachable}));

  holder.start();
  CHECK(comes_to_share(holder, engine));
  CHECK(packets_sent_by([&] { CHECK(engine.goes_on(3)); }) >= packets_of_a_chain);
  engine.tally();
  holder.stop();
  engine.exit_abruptly(true);
}

TEST_CASE("with too low a ulimit -l, a node says so and its blocks go over TCP", "[.verbs]") {
  const Site site;
  const NodeOutput output;
  Node holder(on_rdma(site.leader()));
  Node engine(on_rdma(without_pool(site.member(1))), [&] {
    limit_locked_memory(8_MiB);
    return output.take_stderr();
  });
  CHECK(packets_sent_by([&] { CHECK(comes_to_share(holder, engine)); }) == 0);
  CHECK_THAT(output.text(), says("RDMA is not used: ulimit -l is 8192 KiB"));
  engine.stop();
  holder.stop();
}

TEST_CASE("when the path dies, loads fail and then go on over TCP", "[.dead-path]") {
  const Site site;
  const NodeOutput output;
  Node holder(on_rdma(site.leader()), [&] { return output.take_stderr(); });
  Node engine(on_rdma(without_pool(site.member(1))), [&] { return output.take_stderr(); });
  const Chain chain = fresh_chain();
  REQUIRE(holder.save(chain) == Code::ok);
  REQUIRE(comes_to_share(holder, engine));
  REQUIRE(packets_sent_by([&] { CHECK(engine.load(chain) == Code::ok); }) >= packets_of_a_chain);

  cut_rails();
  CHECK(eventually([&] {
    const Answer loaded = engine.load(chain);
    CHECK(loaded.all({Code::ok, Code::miss, Code::unreachable, Code::sdk_timeout}));
    return loaded == Code::ok;
  }));
  CHECK_THAT(output.text(), says("rxe0:1 is down"));
  engine.stop();
  holder.stop();
}

}  // namespace
}  // namespace kvactor::test
