#include "core/model/keys.hpp"

#include <algorithm>
#include <array>
#include <bit>

// The plain functions take no lock and allocate nothing, unlike EVP, so they work after a fork.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

namespace kvactor::core {
namespace {

static_assert(std::endian::native == std::endian::little);

using Link = std::array<unsigned char, sizeof(Key)>;

class Hasher {
 public:
  explicit Hasher(unsigned char tag) {
    SHA256_Init(&context_);
    add(&tag, 1);
  }

  void add(const void* data, std::size_t size_bytes) { SHA256_Update(&context_, data, size_bytes); }

  Link finish() {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
    SHA256_Final(digest.data(), &context_);
    Link link;
    std::copy_n(digest.begin(), link.size(), link.begin());
    return link;
  }

 private:
  SHA256_CTX context_{};
};

Key to_key(const Link& link) {
  const auto words = std::bit_cast<std::array<std::uint64_t, 2>>(link);
  return {__builtin_bswap64(words[0]), __builtin_bswap64(words[1])};
}

template <class Token>
std::vector<Key> chain(std::span<const Token> tokens, std::size_t block_tokens,
                       std::string_view salt) {
  std::vector<Key> keys(tokens.size() / block_tokens);
  if (keys.empty()) return keys;
  Hasher root(0);
  root.add(salt.data(), salt.size());
  Link link = root.finish();

  std::vector<std::int64_t> block(block_tokens);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    std::ranges::copy(tokens.subspan(i * block_tokens, block_tokens), block.begin());
    Hasher hasher(1);
    hasher.add(link.data(), link.size());
    hasher.add(block.data(), block.size() * sizeof(std::int64_t));
    link = hasher.finish();
    keys[i] = to_key(link);
  }
  return keys;
}

}  // namespace

std::vector<Key> chain_keys(std::span<const std::int32_t> tokens, std::uint32_t block_tokens,
                            std::string_view salt) {
  return chain(tokens, block_tokens, salt);
}

std::vector<Key> chain_keys(std::span<const std::int64_t> tokens, std::uint32_t block_tokens,
                            std::string_view salt) {
  return chain(tokens, block_tokens, salt);
}

Key digest(std::string_view text) {
  Hasher hasher(2);
  hasher.add(text.data(), text.size());
  return to_key(hasher.finish());
}

}  // namespace kvactor::core
