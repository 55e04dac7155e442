#include "artifact/file.h"

#include <array>
#include <cstring>

#include "artifact/schema.h"
#include "base/numbers.h"

namespace strop {
namespace {

/// A copy in text mode changes it, as it does PNG's.
constexpr std::string_view magic = "\x89STROP\r\n";

struct Header {
  std::array<char, magic.size()> mark{};
  uint64_t format = artifact_format;
  Digest checksum{};  // of all that follows it
  uint64_t file_bytes = 0;
  uint64_t index_bytes = 0;
  uint64_t data_offset = 0;
};

constexpr size_t checked_from = offsetof(Header, file_bytes);

Header header_of(std::string_view bytes) {
  Header header;
  std::memcpy(&header, bytes.data(), sizeof(header));
  return header;
}

}  // namespace

int64_t Data::add(std::string_view bytes) {
  static constexpr std::array<char, cache_line_bytes> zeros{};
  const auto [entry, is_new] = offsets_.try_emplace(digest_of(bytes), size_);
  if (!is_new) return entry->second;
  parts_.push_back(bytes);
  if (const int64_t padding = floor_mod(-std::ssize(bytes), cache_line_bytes))
    parts_.emplace_back(zeros.data(), padding);
  size_ += round_up(std::ssize(bytes), cache_line_bytes);
  return entry->second;
}

FileImage::FileImage(const Index& index, const Data& data) : parts_(data.parts()) {
  const std::string encoded = wire::encode(index);
  Header header{.index_bytes = encoded.size()};
  std::ranges::copy(magic, header.mark.begin());
  header.data_offset = round_up(std::ssize(encoded) + int64_t{sizeof(header)}, cache_line_bytes);
  front_ = std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + encoded;
  front_.resize(header.data_offset);
  seal_artifact(front_, parts_);
  parts_.insert(parts_.begin(), front_);
}

void seal_artifact(std::string& front, std::span<const std::string_view> rest) {
  Header header = header_of(front);
  header.file_bytes = front.size();
  for (const std::string_view part : rest) header.file_bytes += part.size();
  std::memcpy(front.data(), &header, sizeof(header));
  std::vector<std::string_view> checked{std::string_view(front).substr(checked_from)};
  checked.insert(checked.end(), rest.begin(), rest.end());
  header.checksum = digest_of_parts(checked);
  std::memcpy(front.data(), &header, sizeof(header));
}

FileContents read_artifact(std::string_view bytes) {
  require(!bytes.empty(), "it is empty");
  require(bytes.starts_with(magic) || magic.starts_with(bytes),
          "it is no strop artifact, or its first bytes are damaged");
  require(bytes.size() >= sizeof(Header), "it is truncated: it has only {} bytes", bytes.size());
  const Header header = header_of(bytes);
  require(header.format >= 1, "it is damaged: its format is 0");
  require(header.format <= artifact_format,
          "it has format {}, and this strop reads only up to {}: it is from a newer strop, or it is damaged",
          header.format, artifact_format);
  require(bytes.size() >= header.file_bytes,
          "it is truncated or damaged: it has {} of the {} bytes that it states", bytes.size(),
          header.file_bytes);
  require(bytes.size() == header.file_bytes, "it is damaged: it has {} bytes, but states {}", bytes.size(),
          header.file_bytes);
  require(digest_of(bytes.substr(checked_from)) == header.checksum,
          "it is damaged: its checksum does not match");
  const bool fits = header.data_offset <= bytes.size() && header.data_offset >= sizeof(Header) &&
                    header.index_bytes <= header.data_offset - sizeof(Header);
  require(fits, "it is damaged: its parts overlap");
  const auto read_index = [&] {
    Index index = wire::decode<Index>(bytes.substr(sizeof(Header), header.index_bytes));
    require(!index.builds.empty(), "it has no build");
    return index;
  };
  return {within("its index is damaged", read_index), bytes.substr(header.data_offset)};
}

FileContents read_artifact(MappedFile& file) {
  const std::string_view bytes = file.bytes();
  FileContents contents;
  std::string front;
  while_unchanged(file, [&] {
    contents = read_artifact(bytes);
    front = bytes.substr(0, sizeof(Header));
  });
  file.watch(bytes.substr(0, checked_from), digest_of(std::string_view(front).substr(0, checked_from)));
  file.watch(bytes.substr(checked_from), header_of(front).checksum);
  return contents;
}

}  // namespace strop
