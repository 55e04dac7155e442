#pragma once

#include <map>

#include "artifact/contents.h"
#include "base/mapped_file.h"

// An artifact's bytes: a header, the index, and the data. docs/formats.md has the layout.

namespace strop {

/// Raise it when the index, the kernels' interface or their functions gain anything.
constexpr uint32_t artifact_format = 2;

/// The data of an artifact, as views of pieces that lie elsewhere. Each gets an offset that is a multiple of
/// a cache line, and equal ones share theirs.
class Data {
 public:
  /// Returns its offset.
  int64_t add(std::string_view bytes);

  int64_t size() const { return size_; }
  const std::vector<std::string_view>& parts() const { return parts_; }

 private:
  std::vector<std::string_view> parts_;  // with the padding
  std::map<Digest, int64_t> offsets_;
  int64_t size_ = 0;
};

/// A whole artifact, in parts. Those of the data must outlive it.
class FileImage {
 public:
  FileImage(const Index& index, const Data& data);
  FileImage(const FileImage&) = delete;
  FileImage& operator=(const FileImage&) = delete;

  const std::vector<std::string_view>& parts() const { return parts_; }

 private:
  std::string front_;
  std::vector<std::string_view> parts_;
};

struct FileContents {
  Index index;
  std::string_view data;
};

/// The result's data points into `bytes`.
/// Throws an Error that says whether the bytes are no artifact, too new, cut short or damaged.
FileContents read_artifact(std::string_view bytes);
/// The same, and has the file watched.
FileContents read_artifact(MappedFile& file);

/// Fills in the size and the checksum of the file that begins with `front`.
void seal_artifact(std::string& front, std::span<const std::string_view> rest = {});

}  // namespace strop
