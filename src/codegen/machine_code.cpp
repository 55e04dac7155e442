#include "codegen/machine_code.h"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <span>

#include "base/error.h"
#include "base/files.h"
#include "base/fork.h"
#include "base/numbers.h"
#include "codegen/llvm_bridge.h"
#include "runtime/memory.h"

namespace strop {
namespace {

using Compile = decltype(&strop_llvm_compile);

constexpr std::string_view library_name = "libstrop_llvm.so";

/// Neither LLVM nor the loader copes with every failed allocation, so neither starts on the last few
/// megabytes.
void require_headroom(int64_t megabytes) { const Pages untouched(megabytes << 20); }

Compile load_llvm() {
  require_headroom(64);
  void* library = dlopen(installed_file(library_name).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, "strop_llvm_compile") : nullptr;
  if (function == nullptr) fail("cannot load strop's code generator: {}", dlerror());
  return reinterpret_cast<Compile>(function);
}

std::string compile(const std::string& text, bool as_assembly) {
  const ForkDelay delay;  // LLVM has locks of its own
  static const Compile function = load_llvm();
  require_headroom(16);
  std::string output;
  const auto receive = [](void* receiver, const char* bytes, size_t size) {
    static_cast<std::string*>(receiver)->assign(bytes, size);
  };
  const StropStatus status = function(text.data(), text.size(), as_assembly, receive, &output);
  require<OutOfMemory>(status != StropStatus::out_of_memory, "out of memory: cannot compile a kernel");
  require(status == StropStatus::done, "LLVM rejected a kernel: {}", output);
  return output;
}

}  // namespace

bool has_code_generator() { return access(installed_file(library_name).c_str(), R_OK) == 0; }

std::string object_code(const std::string& llvm_text) { return compile(llvm_text, false); }
std::string assembly(const std::string& llvm_text) { return compile(llvm_text, true); }

void release_code_generator() {
  const auto release = [](dl_phdr_info* library, size_t, void*) {
    if (!std::string_view(library->dlpi_name).ends_with(library_name)) return 0;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
      const uintptr_t start =
          round_up(static_cast<int64_t>(library->dlpi_addr + segment.p_vaddr), getpagesize());
      const uintptr_t end =
          (library->dlpi_addr + segment.p_vaddr + segment.p_memsz) / getpagesize() * getpagesize();
      if (start < end) madvise(std::bit_cast<void*>(start), end - start, MADV_DONTNEED);
    }
    return 1;
  };
  dl_iterate_phdr(release, nullptr);
  malloc_trim(0);
}

}  // namespace strop
