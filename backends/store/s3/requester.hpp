#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/http/client.hpp"
#include "backends/store/aws/key_cache.hpp"
#include "backends/store/aws/signature.hpp"
#include "backends/store/s3/answers.hpp"
#include "backends/store/s3/settings.hpp"

namespace kvactor::backends::store::s3 {

/// A request to the bucket. It must be safe to repeat.
struct Request {
  std::string_view method;
  /// Empty for the bucket itself.
  std::string key{};
  aws::Fields query{};
  aws::Fields headers{};
  std::span<const std::span<const std::byte>> body{};
  /// If set, it is called before each try.
  std::function<void()> restart{};
  /// As in `http::Request`.
  std::function<bool(const http::Response&, std::string_view)> receive{};
  /// If set, it judges a 2xx response. The request is tried again if it returns `unreachable`.
  std::function<Status(const http::Response&)> accept{};
};

/// Signs and sends requests, for any number of threads, and tries them again while that may help.
/// It keeps a connection for each thread that was in a call at the same time.
class Requester {
 public:
  explicit Requester(Settings settings);

  /// A failure's message names the request and the server.
  Status send(const Request& request, const CallLimit& limit);

 private:
  /// What the server has taught about how to sign.
  struct Learned {
    std::string region;
    /// How far its clock is ahead of this host's.
    std::chrono::seconds skew{};
  };
  /// How one try has ended.
  struct Outcome {
    enum class Next : std::uint8_t { stop, retry_now, retry_answered, retry_unanswered };

    Status status;
    Next next = Next::stop;
    /// From the header Retry-After.
    std::chrono::seconds asked_pause{};
  };

  Status send_with_retries(const Request& request, http::Client& client, const CallLimit& limit);
  Outcome try_once(const Request& request, http::Client& client, const CallLimit& limit,
                   http::Request sent, bool is_retry);
  Outcome answer_to_refusal(const http::Response& response, const Learned& used,
                            const aws::Keys& keys, const CallLimit& limit);
  [[nodiscard]] Learned learned();
  Result<std::unique_ptr<http::Client>> take_client();

  Settings settings_;
  aws::KeyCache keys_;
  std::mutex mutex_;
  Learned learned_;
  std::vector<std::unique_ptr<http::Client>> idle_clients_;
};

}  // namespace kvactor::backends::store::s3
