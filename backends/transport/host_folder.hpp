#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "backends/transport/endpoint.hpp"
#include "backends/transport/listener.hpp"
#include "core/cluster/node.hpp"

namespace kvactor::backends::net {

/// A file has this until it is ready, so that nobody sees a half-made one.
inline constexpr const char* draft_suffix = ".kvdraft";

/// Where one user's nodes on one host meet. Cleaners of /tmp delete what they like, so it is opened
/// again for each use, and whoever owns a file there puts it back.
class HostFolder {
 public:
  using Handle = std::shared_ptr<const Descriptor>;

  /// The default is /tmp/kvactor-UID. If `path` is another user's or others can write to it, as
  /// with a volume that containers share, the nodes meet in its subfolder kvactor-UID.
  explicit HostFolder(const std::optional<std::string>& path);

  /// Makes it if need be. No other user can plant files in the folder that this returns.
  [[nodiscard]] Result<Handle> open() const;

  [[nodiscard]] std::string path_of(const std::string& name) const { return path() + '/' + name; }
  /// The folder that was named, if the nodes meet in its subfolder. It may have been private once.
  [[nodiscard]] std::optional<std::string> former_path() const;
  [[nodiscard]] Result<Endpoint> endpoint(const std::string& name) const;

  /// What the nodes of one host have in common. Each includes those before it.
  enum class Shared : std::uint8_t { boot, folder, network_namespace };
  [[nodiscard]] Result<core::cluster::HostId> host(Shared shared) const;

  /// Reads a file, which gets the text `offer` if it is missing. Of the nodes that offer at once,
  /// one wins, and all read the whole of its text.
  [[nodiscard]] Result<std::string> agree_on(const std::string& name, const std::string& offer,
                                             core::cluster::NodeId node) const;

  /// Removes what killed processes have left.
  void sweep() const;

 private:
  [[nodiscard]] std::string path() const;

  std::optional<std::string> named_path_;
};

/// The file with the credential that the nodes of one host make for themselves.
inline constexpr const char* credential_name = "credential.pem";

/// An `O_PATH` descriptor of a plain file of this user's, which is made private if it is not. For a
/// link or another user's file, `errno` is `EPERM`.
Descriptor claim_own_file(int folder, const std::string& path);

/// No such name is ever used by two nodes, so a socket that refuses connections is dead for good.
std::string socket_name(core::cluster::NodeId node, const std::string& purpose);

/// A listener in the folder, whose file goes with it.
class FolderSocket {
 public:
  FolderSocket(HostFolder folder, std::string name, Reception reception);
  FolderSocket(const FolderSocket&) = delete;
  FolderSocket& operator=(const FolderSocket&) = delete;
  ~FolderSocket();

  /// Starts to listen, and does so again if the file has been deleted.
  Status keep();

 private:
  HostFolder folder_;
  std::string name_;
  Reception reception_;
  HostFolder::Handle home_;
  std::optional<Listener> listener_;
};

}  // namespace kvactor::backends::net
