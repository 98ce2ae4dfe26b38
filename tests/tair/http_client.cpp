#include "tests/tair/http_client.hpp"

#include <cerrno>
#include <stdexcept>

#include <nlohmann/json.hpp>
#include <sys/socket.h>
#include <unistd.h>

#include "app/process/loopback.hpp"

namespace kvactor::test {
namespace {

using namespace kv_cache_manager;
using Json = nlohmann::json;
using Int64s = std::vector<std::int64_t>;
using Strings = std::vector<std::string>;

Json mask_json(const BlockMask& mask) {
  if (const auto* offset = std::get_if<BlockMaskOffset>(&mask)) return {{"offset", *offset}};
  return {{"bool_masks", {{"values", std::get<BlockMaskVector>(mask)}}}};
}

BlockMask mask_in(const Json& mask) {
  if (mask.contains("offset")) return mask.at("offset").get<BlockMaskOffset>();
  return mask.at("bool_masks").at("values").get<BlockMaskVector>();
}

Locations locations_in(const Json& reply) {
  Locations locations;
  for (const Json& location : reply.at("locations")) {
    locations.emplace_back();
    for (const Json& spec : location.at("location_specs")) {
      locations.back().push_back({spec.at("name"), spec.at("uri")});
    }
  }
  return locations;
}

/// From an object of names to a list of messages.
Json named(const Json& object, const char* field) {
  Json list = Json::array();
  for (const auto& each : object.items()) {
    list.push_back({{"name", each.key()}, {field, each.value()}});
  }
  return list;
}

class HttpScheduler final : public MetaClient {
 public:
  explicit HttpScheduler(std::string address) : address_(std::move(address)) {}

  ClientErrorCode Init(const std::string& config, const InitParams& /*params*/) override {
    Json request = Json::parse(config);
    instance_id_ = request.value("instance_id", "");
    request["location_spec_infos"] = named(request["location_spec_infos"], "size");
    request["location_spec_groups"] = named(request["location_spec_groups"], "spec_names");
    const auto [code, reply] = call("registerInstance", "", request);
    storage_configs_ = reply.at("storage_configs");
    return code;
  }

  std::pair<ClientErrorCode, Locations> MatchLocation(const std::string& trace_id, QueryType type,
                                                      const Int64s& keys, const Int64s& tokens,
                                                      const BlockMask& mask, std::int32_t sw_size,
                                                      const Strings& specs) override {
    const auto [code, reply] = call("getCacheLocation", trace_id,
                                    {{"query_type", static_cast<int>(type)},
                                     {"block_keys", keys},
                                     {"token_ids", tokens},
                                     {"block_mask", mask_json(mask)},
                                     {"sw_size", sw_size},
                                     {"location_spec_names", specs}});
    return {code, locations_in(reply)};
  }

  std::pair<ClientErrorCode, WriteLocation> StartWrite(const std::string& trace_id,
                                                       const Int64s& keys, const Int64s& tokens,
                                                       const Strings& groups,
                                                       std::int64_t seconds) override {
    const auto [code, reply] = call("startWriteCache", trace_id,
                                    {{"block_keys", keys},
                                     {"token_ids", tokens},
                                     {"location_spec_group_names", groups},
                                     {"write_timeout_seconds", seconds}});
    return {code,
            {reply.at("write_session_id"),
             code == ER_OK ? mask_in(reply.at("block_mask")) : BlockMask(), locations_in(reply)}};
  }

  ClientErrorCode FinishWrite(const std::string& trace_id, const std::string& session,
                              const BlockMask& mask, const Locations& locations) override {
    Json request{{"write_session_id", session}, {"success_blocks", mask_json(mask)}};
    for (const Location& location : locations) {
      Json specs = Json::array();
      for (const auto& [name, uri] : location) specs.push_back({{"name", name}, {"uri", uri}});
      request["locations"].push_back({{"location_specs", specs}});
    }
    return call("finishWriteCache", trace_id, request).first;
  }

  std::pair<ClientErrorCode, Metas> MatchMeta(const std::string& trace_id, const Int64s& keys,
                                              const Int64s& tokens, const BlockMask& mask,
                                              std::int32_t level) override {
    const auto [code, reply] = call("getCacheMeta", trace_id,
                                    {{"block_keys", keys},
                                     {"token_ids", tokens},
                                     {"block_mask", mask_json(mask)},
                                     {"detail_level", level}});
    return {code, {locations_in(reply), reply.at("metas").get<Strings>()}};
  }

  ClientErrorCode RemoveCache(const std::string& trace_id, const Int64s& keys, const Int64s& tokens,
                              const BlockMask& mask) override {
    return call("removeCache", trace_id,
                {{"block_keys", keys}, {"token_ids", tokens}, {"block_mask", mask_json(mask)}})
        .first;
  }

  [[nodiscard]] const std::string& GetStorageConfig() const override { return storage_configs_; }

 private:
  void Shutdown() override {}

  [[nodiscard]] std::pair<ClientErrorCode, Json> call(const std::string& method,
                                                      const std::string& trace_id,
                                                      Json request) const {
    static const std::map<std::string, ClientErrorCode> codes{
        {"OK", ER_OK},
        {"UNSUPPORTED", ER_SERVICE_UNSUPPORTED},
        {"INTERNAL_ERROR", ER_SERVICE_INTERNAL_ERROR},
        {"INVALID_ARGUMENT", ER_SERVICE_INVALID_ARGUMENT},
        {"DUPLICATE_ENTITY", ER_SERVICE_DUPLICATE_ENTITY},
        {"INSTANCE_NOT_EXIST", ER_SERVICE_INSTANCE_NOT_EXIST},
        {"SERVER_NOT_LEADER", ER_SERVICE_NOT_LEADER}};
    request["trace_id"] = trace_id;
    request["instance_id"] = instance_id_;
    const Reply reply = round_trip(address_, post_text("/api/" + method, request.dump()));
    if (reply.status != 200) throw std::runtime_error(method + " was refused: " + reply.body);
    const Json body = Json::parse(reply.body);
    return {codes.at(body.at("header").at("status").at("code")), body};
  }

  std::string address_;
  std::string instance_id_;
  std::string storage_configs_;
};

}  // namespace

Connection::Connection(const std::string& address)
    : socket_(app::connect_to_loopback(
          static_cast<std::uint16_t>(std::stoi(address.substr(address.rfind(':') + 1))))) {
  if (socket_ < 0) throw std::runtime_error("nothing listens on " + address);
}

Connection::~Connection() {
  close(socket_);
}

void Connection::send(const std::string& bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const auto sent = ::send(socket_, bytes.data() + done, bytes.size() - done, MSG_NOSIGNAL);
    if (sent < 0) return;
    done += static_cast<std::size_t>(sent);
  }
}

Reply Connection::receive() const {
  const auto read_bytes = [this](std::size_t count) {
    std::string bytes(count, '\0');
    for (std::size_t done = 0; done < count;) {
      const auto got = read(socket_, bytes.data() + done, count - done);
      if (got <= 0) throw std::runtime_error("there was no whole HTTP reply");
      done += static_cast<std::size_t>(got);
    }
    return bytes;
  };
  std::string head;
  while (!head.ends_with("\r\n\r\n")) head += read_bytes(1);
  // The server under test always sends the length, and spells it this way.
  const std::string version = "HTTP/1.1 ";
  const std::string length = "\r\nContent-Length: ";
  const auto at = head.find(length);
  if (!head.starts_with(version) || at == std::string::npos) {
    throw std::runtime_error("this is no head of an HTTP reply with a length: " + head);
  }
  return {static_cast<unsigned>(std::stoul(head.substr(version.size()))),
          read_bytes(std::stoul(head.substr(at + length.size())))};
}

bool Connection::gets_closed() const {
  for (char byte = 0;;) {
    const auto got = read(socket_, &byte, 1);
    if (got <= 0) return got == 0 || errno == ECONNRESET;
  }
}

std::string post_text(const std::string& path, const std::string& body,
                      const std::string& headers) {
  return "POST " + path + " HTTP/1.1\r\n" + headers +
         "Content-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body;
}

Reply round_trip(const std::string& address, const std::string& request) {
  const Connection connection(address);
  connection.send(request);
  return connection.receive();
}

std::string json_string(const std::string& text) {
  return Json(text).dump();
}

std::unique_ptr<MetaClient> scheduler_over_http(const std::string& address,
                                                const std::string& config) {
  auto client = std::make_unique<HttpScheduler>(address);
  return client->Init(config, {}) == ER_OK ? std::move(client) : nullptr;
}

}  // namespace kvactor::test
