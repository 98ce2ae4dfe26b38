#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "app/process/scratch_folder.hpp"
#include "backends/store/s3/bucket.hpp"
#include "tests/backends/store/loopback_server.hpp"

namespace kvactor::test {

Answer s3_error(int status, const std::string& code, const std::string& message = "Some words.");

/// The bucket `kv` on loopback, with pages of two keys, and options that lead to it and nowhere
/// else.
class FakeS3 {
 public:
  explicit FakeS3(const std::string& pem = {});

  /// The next requests get these answers, and have no effect.
  void script(std::deque<Answer> answers);
  /// From now on, a request is served only if this gives no answer.
  void guard(std::function<std::optional<Answer>(const Asked&)> check);
  /// Refuses all requests but those that are signed with this id.
  void accept_only(const std::string& id, const std::string& error = "ExpiredToken");
  void add_object(const std::string& key, const std::string& bytes);

  [[nodiscard]] std::shared_ptr<core::store::Bucket> open() const;
  /// Writes a file under the home folder of `options`, and returns its path.
  std::string write(const std::string& name, const std::string& text) const;
  /// The id that the last request was signed with, or empty.
  [[nodiscard]] std::string last_id();

  backends::store::s3::Options options;

 private:
  Answer answer(const Asked& asked);
  Answer list(const Asked& asked);

  app::ScratchFolder home_{std::filesystem::temp_directory_path()};
  std::mutex mutex_;
  std::deque<Answer> script_;
  std::function<std::optional<Answer>(const Asked&)> guard_;
  std::map<std::string, std::string> objects_;

 public:
  /// It comes last, so that it stops first.
  LoopbackServer server;
};

}  // namespace kvactor::test
