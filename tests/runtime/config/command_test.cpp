#include <cstdio>
#include <fstream>
#include <sstream>
#include <string>

#include <fcntl.h>
#include <unistd.h>

#include "cli/commands/commands.hpp"
#include "tests/runtime/config/scratch.hpp"

namespace kvactor::test {
namespace {

// Sends one of the standard streams to a file for as long as it lives.
class Redirect {
 public:
  Redirect(std::FILE* stream, const std::string& path)
      : stream_(stream), saved_(dup(fileno(stream))) {
    std::fflush(stream_);
    const int file = open(path.c_str(), O_WRONLY);
    dup2(file, fileno(stream_));
    close(file);
  }
  Redirect(const Redirect&) = delete;
  Redirect& operator=(const Redirect&) = delete;
  ~Redirect() {
    std::fflush(stream_);
    dup2(saved_, fileno(stream_));
    close(saved_);
  }

 private:
  std::FILE* stream_;
  int saved_;
};

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

std::string contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

Outcome run(const Scratch& scratch, std::string_view text, bool json) {
  const auto out = scratch.write("", "out");
  const auto err = scratch.write("", "err");
  const int status = [&] {
    const Redirect to_out(stdout, out);
    const Redirect to_err(stderr, err);
    return cli::run_config(scratch.write(text), json);
  }();
  return {status, contents(out), contents(err)};
}

}  // namespace

TEST_CASE_METHOD(Scratch, "the command prints a configuration that reads back the same") {
  const bool json = GENERATE(false, true);
  const auto first = run(*this, "memory.size = '0.5g'\n[backends]", json);
  CHECK(first.status == 0);
  CHECK(first.err.empty());
  CHECK_THAT(first.out, says(json ? R"("size": 536870912)" : R"(size = "512MiB")"));
  CHECK_THAT(first.out, says(json ? R"("disk": {})" : "[backends]\n"));
  CHECK(run(*this, first.out, json).out == first.out);
}

TEST_CASE_METHOD(Scratch, "the command warns of what is unused or unavailable, and succeeds") {
  const auto outcome = run(*this, "[tokio]\n[cluster]\nname = 'prod'", false);
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.out, says(R"(name = "prod")"));
  CHECK_THAT(outcome.err, says("tokio"));
}

TEST_CASE_METHOD(Scratch, "the command exits with 2 on bad input, and prints only the error") {
  const auto outcome = run(*this, "[memroy]", true);
  CHECK(outcome.status == 2);
  CHECK(outcome.out.empty());
  CHECK_THAT(outcome.err, says("memroy"));
}

}  // namespace kvactor::test
