#include "codegen/machine_code.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/error.h"
#include "codegen/llvm_bridge.h"

namespace strop {
namespace {

using Compile = decltype(&strop_llvm_compile);

Compile load_llvm() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&load_llvm), &own);
  const std::string path = std::filesystem::absolute(own.dli_fname).parent_path() / "libstrop_llvm.so";
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, "strop_llvm_compile") : nullptr;
  if (function == nullptr) fail("cannot load strop's code generator: {}", dlerror());
  return reinterpret_cast<Compile>(function);
}

std::string compile(const std::string& text, bool as_assembly) {
  static const Compile function = load_llvm();
  std::string output;
  const auto receive = [](void* receiver, const char* bytes, size_t size) {
    static_cast<std::string*>(receiver)->assign(bytes, size);
  };
  if (!function(text.data(), text.size(), as_assembly, receive, &output))
    fail("LLVM rejected a kernel: {}", output);
  return output;
}

}  // namespace

std::string object_code(const std::string& llvm_text) { return compile(llvm_text, false); }
std::string assembly(const std::string& llvm_text) { return compile(llvm_text, true); }

}  // namespace strop
