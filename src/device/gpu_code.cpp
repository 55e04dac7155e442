#include "device/gpu_code.h"

#include <iterator>
#include <sstream>

#include "base/error.h"
#include "base/text.h"

namespace strop {
namespace {

/// Artifacts hold it, so it ends with its format's version.
constexpr std::string_view opening = "// strop gpu 2: ";

}  // namespace

std::string to_string(const GpuHeader& header) {
  return fmt::format("{}{} threads {} shared {} scratch {:d} faults {:d} sizes{}\n", opening,
                     header.instructions, header.threads, header.shared_bytes, header.has_scratch,
                     header.may_fault,
                     join(header.sizes, [](int size) { return fmt::format(" {}", size); }, ""));
}

bool is_gpu_code(std::string_view code) { return code.starts_with(opening); }

GpuHeader header_of(std::string_view code) {
  require(is_gpu_code(code) && code.find('\n') != std::string_view::npos, "a kernel has no code for a GPU");
  std::istringstream words(std::string(code.substr(opening.size(), code.find('\n') - opening.size())));
  GpuHeader header;
  std::string label;
  words >> header.instructions >> label >> header.threads >> label >> header.shared_bytes >> label >>
      header.has_scratch >> label >> header.may_fault >> label;
  require(!words.fail() && header.threads >= 1 && header.shared_bytes >= 0,
          "the first line of a GPU kernel is damaged");
  header.sizes.assign(std::istream_iterator<int>(words), {});
  return header;
}

std::string_view after_header(std::string_view code) { return code.substr(code.find('\n') + 1); }

}  // namespace strop
