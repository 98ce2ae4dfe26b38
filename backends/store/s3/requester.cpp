#include "backends/store/s3/requester.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include <absl/strings/numbers.h>

#include "backends/store/aws/error_text.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::store::s3 {
namespace {

/// A server that throttles is worth more patience than one that is not there.
constexpr int most_tries = 8;
constexpr int most_unanswered_tries = 4;
/// The pause doubles this many times.
constexpr int most_doublings = 5;
/// A page of 1,000 keys has about 0.3 MB, and 1.5 MB if they are as long as can be.
constexpr std::size_t longest_answer_bytes = 8_MiB;

/// Between half of `longest` and all of it, so that hosts that failed together do not retry
/// together.
Duration jittered(Duration longest) {
  std::random_device random;
  return Duration(
      std::uniform_int_distribution<Duration::rep>(longest.count() / 2, longest.count())(random));
}

}  // namespace

Requester::Requester(Settings settings)
    : settings_(std::move(settings)),
      keys_(settings_.fetch_keys, settings_.timing.key_recheck),
      learned_{settings_.region} {}

Status Requester::send(const Request& request, const CallLimit& limit) {
  auto client = take_client();
  Status status = client.status();
  if (client) {
    status = send_with_retries(request, **client, limit);
    const std::scoped_lock lock(mutex_);
    idle_clients_.push_back(*std::move(client));
  }
  if (status) return status;
  const auto listed = request.query.find("prefix");
  const bool is_listing = listed != request.query.end();
  return core::refuse(status.code(), "{} s3://{}/{} at {}: {}",
                      is_listing ? "LIST" : request.method, settings_.place.bucket,
                      is_listing ? listed->second : request.key,
                      settings_.bucket_url(learned().region).origin(), status.message());
}

Status Requester::send_with_retries(const Request& request, http::Client& client,
                                    const CallLimit& limit) {
  const Timing& timing = settings_.timing;
  http::Request sent;
  sent.method = request.method;
  sent.upload = request.body;
  sent.receive = request.receive;
  sent.max_response_bytes = longest_answer_bytes;
  sent.is_cancelled = limit.cancellation();
  sent.stall_timeout =
      std::clamp(limit.time_left() / 3, timing.shortest_stall, timing.longest_stall);

  if (Status in_time = limit.check(); !in_time) return in_time;
  for (int tries = 1, unanswered = 0;; ++tries) {
    const Outcome outcome = try_once(request, client, limit, sent, tries > 1);
    if (outcome.next == Outcome::Next::stop) return outcome.status;
    if (outcome.next == Outcome::Next::retry_unanswered) ++unanswered;
    const Duration pause =
        outcome.next == Outcome::Next::retry_now
            ? Duration::zero()
            : std::max<Duration>(
                  jittered(timing.first_pause * (1 << std::min(tries - 1, most_doublings))),
                  outcome.asked_pause);
    Status in_time = limit.check();
    if (in_time && (tries == most_tries || unanswered == most_unanswered_tries ||
                    pause >= limit.time_left())) {
      return outcome.status;
    }
    if (in_time) in_time = limit.pause(pause);
    if (!in_time) return {in_time.code(), outcome.status.message()};
  }
}

Requester::Outcome Requester::try_once(const Request& request, http::Client& client,
                                       const CallLimit& limit, http::Request sent, bool is_retry) {
  const auto unanswered = [](const Status& status) {
    const bool may_pass = status.code() == Code::unreachable;
    return Outcome{status, may_pass ? Outcome::Next::retry_unanswered : Outcome::Next::stop};
  };
  const Result<aws::Keys> keys = keys_.current(limit);
  if (!keys) return unanswered(keys);
  const Learned used = learned();
  const core::store::HttpUrl url = settings_.bucket_url(used.region);

  aws::Unsigned plain{request.method, url.path, aws::query_of(request.query), request.headers,
                      request.method == "PUT"};
  if (!request.key.empty() || url.path.empty()) plain.path += "/" + aws::encoded(request.key, "/");
  plain.headers["host"] = url.authority();
  sent.server = url.server();
  sent.path = plain.path + (plain.query.empty() ? "" : "?") + plain.query;
  auto headers = aws::signed_headers(std::move(plain), *keys, used.region,
                                     std::chrono::system_clock::now() + used.skew);
  if (!headers) return {headers.status()};
  sent.headers = *std::move(headers);
  // A server that refuses an upload may hang up before it has all of it, and its answer is then
  // lost. Asking first avoids that, but costs a round trip.
  sent.headers.emplace_back(is_retry && !request.body.empty() ? "Expect: 100-continue" : "Expect:");
  sent.headers.emplace_back("User-Agent: kvactor");
  sent.timeout = limit.time_left();

  if (request.restart) request.restart();
  const Result<http::Response> response = client.send(sent);
  if (!response) return unanswered(response);
  if (response->status / 100 != 2) {
    // Behind one name there are many servers, and the next may be well.
    if (response->status >= 500) client.reconnect();
    return answer_to_refusal(*response, used, *keys, limit);
  }
  return unanswered(request.accept ? request.accept(*response) : Status());
}

Requester::Outcome Requester::answer_to_refusal(const http::Response& response, const Learned& used,
                                                const aws::Keys& keys, const CallLimit& limit) {
  using Remedy = Refusal::Remedy;
  const Refusal refusal = read_refusal(response);
  const std::string words = aws::error_text(refusal.words, {keys.token, keys.secret, keys.id});
  const auto with_hint = [&](const std::string& hint) {
    return core::refuse(refusal.code, "{} ({})", words, hint);
  };
  Outcome outcome{{refusal.code, words}};

  if (refusal.remedy == Remedy::wait) {
    outcome.next = Outcome::Next::retry_answered;
    if (std::uint32_t seconds = 0; absl::SimpleAtoi(response.header("retry-after"), &seconds)) {
      outcome.asked_pause = std::chrono::seconds(seconds);
    }
  } else if (refusal.remedy == Remedy::other_region && !refusal.region.empty() &&
             refusal.region != used.region) {
    outcome.status = with_hint(
        fmt::format("the bucket is in {}, and not in {}: check store.region and store.endpoint",
                    refusal.region, used.region));
    if (settings_.is_region_fixed) return outcome;
    const std::scoped_lock lock(mutex_);
    learned_.region = refusal.region;
    outcome.next = Outcome::Next::retry_now;
  } else if (refusal.remedy == Remedy::servers_time) {
    outcome.status = with_hint("this host's clock is wrong");
    const auto skew = std::chrono::seconds(response.date.value_or(0) - std::time(nullptr));
    if (!response.date || std::chrono::abs(skew) > std::chrono::years(100)) return outcome;
    const std::scoped_lock lock(mutex_);
    learned_.skew = skew;
    outcome.next = Outcome::Next::retry_now;
  } else if (refusal.remedy == Remedy::other_keys) {
    const Result<aws::Keys> others = keys_.replacing(keys, limit);
    if (others && !others->sign_like(keys)) outcome.next = Outcome::Next::retry_now;
    std::string hint = keys.id.empty()
                           ? "no keys were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                           : "the keys are from " + keys.origin;
    if (!others) hint += "; " + others.message();
    outcome.status = with_hint(hint);
  } else if (response.status == 501) {
    outcome.status = with_hint("kvactor needs ListObjectsV2, and PUT with If-None-Match");
  }
  return outcome;
}

Requester::Learned Requester::learned() {
  const std::scoped_lock lock(mutex_);
  return learned_;
}

Result<std::unique_ptr<http::Client>> Requester::take_client() {
  {
    // The last one that was used is the most likely to be connected still.
    const std::scoped_lock lock(mutex_);
    if (!idle_clients_.empty()) {
      std::unique_ptr<http::Client> client = std::move(idle_clients_.back());
      idle_clients_.pop_back();
      return client;
    }
  }
  const bool uses_tls = !settings_.endpoint || settings_.endpoint->uses_tls;
  return http::make_client(uses_tls ? std::optional(settings_.authorities) : std::nullopt);
}

}  // namespace kvactor::backends::store::s3
