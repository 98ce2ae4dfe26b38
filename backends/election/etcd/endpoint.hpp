#pragma once

#include <memory>
#include <string>

#include "backends/election/etcd/connection.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends::etcd {

/// HTTP to one server, over a connection that is kept between requests. Throws a `Failure`.
class Endpoint {
 public:
  struct Answer {
    int status = 0;
    std::string body;
  };

  /// `name` is HOST:PORT.
  Endpoint(std::string name, Trust trust);

  [[nodiscard]] const std::string& name() const { return name_; }
  /// A slow lookup would leave no time for the request, ever, so `timeout` starts after it.
  /// `interruption` is that of `Patience`.
  Answer post(const std::string& path, const std::string& json, Duration timeout,
              int interruption = -1);
  void disconnect() { connection_.reset(); }

 private:
  std::string name_;
  Address address_;
  Trust trust_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace kvactor::backends::etcd
