// The libFuzzer target for artifacts. Any bytes must give an Error, or a model. It is never run, since its
// code is trusted. Each input is also tried with a right checksum, so that changes reach the index and the
// loader.

#include "artifact/artifact.h"
#include "artifact/file.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace strop;
  std::string bytes(reinterpret_cast<const char*>(data), size);
  for (const bool is_sealed : {false, true}) {
    if (is_sealed && size >= cache_line_bytes) seal_artifact(bytes);
    try {
      describe(read_artifact(bytes).index);
      const Artifact artifact(bytes, 0);
    } catch (const Error&) {
      continue;
    }
  }
  return 0;
}
