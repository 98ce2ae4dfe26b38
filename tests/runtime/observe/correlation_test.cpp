#include <thread>

#include <unistd.h>

#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;
using Id = std::optional<std::uint64_t>;

struct Labelled {
  [[nodiscard]] std::uint64_t id_of_match(const Options& options = {}) const {
    return cache.match(chain(1, 1), options).wait().labels().external_id;
  }

  /// The world runs on whichever thread waits, one at a time.
  template <class Work>
  static std::uint64_t on_another_thread(Work work) {
    std::uint64_t id = 0;
    std::thread([&] { id = work(); }).join();
    return id;
  }

  World world;
  Cache cache = world.open(spec_of(64));
  Correlation correlation = world.runtime().correlation();
};

TEST_CASE_METHOD(Labelled, "every result has its own internal id, and the caller's labels") {
  const Options options{.trace_id = "request", .external_id = 7};
  const auto found = cache.match(chain(1, 1), options).wait();
  const auto refused = cache.load(chain(1, 1), {}, options).wait();
  REQUIRE(refused.code() != ok);
  CHECK(found.labels().operation_id != refused.labels().operation_id);
  Labels in_callback;
  cache.reset(options).then([&](const Result<Epoch>& result) { in_callback = result.labels(); });
  world.run_until_idle();
  for (const Labels& labels : {found.labels(), refused.labels(), in_callback}) {
    CHECK((labels.operation_id != 0 && labels.external_id == 7 && labels.trace_id == "request"));
  }
}

TEST_CASE_METHOD(Labelled, "the top of the stack labels a call, as it was when the call was made") {
  CHECK(id_of_match() == 0);
  REQUIRE(correlation.push(1).ok());
  Operation<Report> pending;
  {
    const Correlation::Scope scope(correlation, 2);
    pending = cache.match(chain(1, 1));
    CHECK(id_of_match({.external_id = 0}) == 0);
  }
  CHECK(id_of_match() == 1);
  CHECK(pending.wait().labels().external_id == 2);
  CHECK(*correlation.pop() == 1);
  const Result<std::uint64_t> none = correlation.pop();
  CHECK((none.ok() && *none == 0));
}

TEST_CASE_METHOD(Labelled, "a thread without ids has the main thread's, in that runtime alone") {
  const Correlation::Scope scope(correlation, 1);
  CHECK(on_another_thread([&] { return id_of_match(); }) == 1);
  CHECK(on_another_thread([&] {
          const Correlation::Scope own(correlation, 0);
          return id_of_match();
        }) == 0);
  CHECK(Labelled().id_of_match() == 0);
}

TEST_CASE_METHOD(Labelled, "one thread may label another's work") {
  CHECK(on_another_thread(
            [&] { return static_cast<std::uint64_t>(correlation.push(5, getpid()).code()); }) == 0);
  CHECK(id_of_match() == 5);
  CHECK(correlation.push(6, 1).ok());
  CHECK(*correlation.pop(1) == 6);
}

TEST_CASE_METHOD(Labelled, "the request callback comes between the options and the stack") {
  std::vector<Correlation::Request> requests;
  Id answer = 9;
  const auto callback = [&](const Correlation::Request& request) {
    requests.push_back(request);
    return answer;
  };
  CHECK(correlation.set_request_callback({}).code() == invalid_argument);
  CHECK(
      correlation.set_request_callback(callback, {OperationKind::load, OperationKind{99}}).code() ==
      kind_not_found);
  REQUIRE(correlation.set_request_callback(callback, {OperationKind::match}).ok());
  CHECK(correlation.set_request_callback(callback).code() == already_configured);

  const Correlation::Scope scope(correlation, 1);
  const Labels labels = cache.match(chain(1, 1)).wait().labels();
  CHECK(labels.external_id == 9);
  CHECK(id_of_match({.external_id = 3}) == 3);
  CHECK(cache.reset().wait().labels().external_id == 1);
  REQUIRE(requests.size() == 1);
  CHECK((requests[0].thread == gettid() && requests[0].kind == OperationKind::match));
  CHECK(requests[0].operation_id == labels.operation_id);
  answer = std::nullopt;
  CHECK(id_of_match() == 1);
}

TEST_CASE_METHOD(Labelled, "a callback without kinds hears of all, and declines by throwing") {
  std::vector<OperationKind> kinds;
  REQUIRE(correlation
              .set_request_callback([&](const Correlation::Request& request) -> Id {
                kinds.push_back(request.kind);
                if (request.kind == OperationKind::flush) throw std::runtime_error("as expected");
                return 4;
              })
              .ok());
  CHECK(put(cache, chain(1, 1)).labels().external_id == 4);
  CHECK(cache.flush().wait().ok());
  CHECK(kinds == std::vector{OperationKind::save, OperationKind::flush});
}

TEST_CASE_METHOD(Labelled, "stacks are bounded, and freed when they are empty") {
  bool all_ok = true;
  for (int id = 0; id < 4096; ++id) all_ok = all_ok && correlation.push(1, 1).ok();
  for (ThreadId thread = 2; thread <= 65'536; ++thread)
    all_ok = all_ok && correlation.push(1, thread).ok();
  REQUIRE(all_ok);
  CHECK(correlation.push(1, 1).code() == overloaded);
  CHECK(correlation.push(1, 70'000).code() == overloaded);
  CHECK(*correlation.pop(2) == 1);
  CHECK(correlation.push(1, 70'000).ok());
}

TEST_CASE_METHOD(Labelled, "correlation says when there is no runtime") {
  CHECK(Correlation().push(1).code() == invalid_argument);
  world.runtime().shutdown();
  CHECK(correlation.push(1).code() == shut_down);
  CHECK(correlation.pop().code() == shut_down);
  CHECK(correlation.set_request_callback([](const auto&) { return Id(); }).code() == shut_down);
}

}  // namespace
}  // namespace kvactor::test
