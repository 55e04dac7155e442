#include "provider/weight_files.h"

#include <fcntl.h>

#include <filesystem>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "base/numbers.h"

namespace strop::provider {
namespace {

/// A small model needs no file, and ONNX Runtime's shape inference reads only tensors that are in the model.
constexpr size_t most_inline_bytes = 1 << 20;
constexpr size_t always_inline_bytes = 1024;
constexpr int64_t alignment = 64;
constexpr const char* temporary_location = "temporary";

/// /tmp is often memory.
std::string temporary_folder() { return environment("TMPDIR").empty() ? "/var/tmp" : environment("TMPDIR"); }

void require_written(bool holds) {
  if (!holds) fail("cannot keep the weights in {}: {}. Set TMPDIR", temporary_folder(), system_error_text());
}

std::string path_of(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.number); }

}  // namespace

WeightFiles::WeightFiles(Ort::ConstGraph graph)
    : folder_(std::filesystem::path(graph.GetModelPath()).parent_path()) {}

std::optional<WeightFiles::Range> WeightFiles::range_of(Ort::ConstValueInfo initializer) {
  Ort::ExternalInitializerInfo external{nullptr};
  check(initializer.GetExternalInitializerInfo(external));
  if (external != nullptr && external.GetByteSize() > always_inline_bytes) {
    const std::string location = digest_of(external.GetFilePath()).hex();
    paths_[location] = std::filesystem::path(folder_) / external.GetFilePath();
    return Range{location, static_cast<size_t>(external.GetFileOffset()), external.GetByteSize()};
  }
  const std::string_view bytes = contents_of(value_of(initializer));
  if (bytes.size() > always_inline_bytes && inline_bytes_ + bytes.size() > most_inline_bytes)
    return append(bytes);
  inline_bytes_ += bytes.size();
  return std::nullopt;
}

WeightFiles::Range WeightFiles::append(std::string_view bytes) {
  if (temporary_.number < 0) {
    std::string path = temporary_folder() + "/strop-weights-XXXXXX";
    temporary_.reset(mkostemp(path.data(), O_CLOEXEC));
    require_written(temporary_.number >= 0 && unlink(path.c_str()) == 0);
  }
  const int64_t start = round_up(temporary_bytes_, alignment);
  temporary_bytes_ = start;
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t count = pwrite(temporary_.number, rest.data(), rest.size(), temporary_bytes_);
    require_written(count > 0);
    rest.remove_prefix(count);
    temporary_bytes_ += count;
  }
  return {temporary_location, static_cast<size_t>(start), bytes.size()};
}

/// A file that is open for writing would be flushed when it is mapped.
void WeightFiles::finish() {
  if (temporary_.number < 0) return;
  const int for_reading = open(path_of(temporary_).c_str(), O_RDONLY | O_CLOEXEC);
  require_written(for_reading >= 0);
  temporary_.reset(for_reading);
  paths_[temporary_location] = path_of(temporary_);
}

}  // namespace strop::provider
