#include "codegen/gpu_object.h"

#include <array>
#include <memory>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "base/library.h"
#include "base/numbers.h"
#include "base/text.h"
#include "device/gpu_code.h"

namespace strop {
namespace {

/// A driver loads the code of any NVRTC up to its own major version.
int newest_nvrtc_for(const Gpu& gpu) { return gpu.cuda_version != 0 ? gpu.cuda_version / 1000 : INT32_MAX; }

/// The system's, or the one that pip installs beside strop, or a toolkit's. Those that suit come first.
std::vector<std::string> places_of_nvrtc(int newest) {
  const std::string home = environment("CUDA_HOME");
  std::vector<std::string> places{"libnvrtc.so.12", installed_file("../nvidia/cuda_nvrtc/lib/libnvrtc.so.12"),
                                  (home.empty() ? "/usr/local/cuda" : home) + "/lib64/libnvrtc.so"};
  places.insert(newest >= 13 ? places.begin() : places.end(),
                {"libnvrtc.so.13", installed_file("../nvidia/cu13/lib/libnvrtc.so.13")});
  return places;
}

/// Each function returns 0 for success.
struct Nvrtc {
  /// Of one of a program's texts.
  struct Reader {
    int (*size)(void* program, size_t* bytes) = nullptr;
    int (*read)(void* program, char* text) = nullptr;
  };

  /// The first call chooses it.
  static const Nvrtc& get(int newest = INT32_MAX) {
    static const Nvrtc nvrtc(newest);
    return nvrtc;
  }

  explicit Nvrtc(int newest) {
    const Library library("STROP_NVRTC", places_of_nvrtc(newest),
                          "there is no NVRTC, which compiles CUDA kernels: install strop[cuda]");
    library.bind(version, "nvrtcVersion");
    library.bind(architecture_count, "nvrtcGetNumSupportedArchs");
    library.bind(architectures, "nvrtcGetSupportedArchs");
    library.bind(error_string, "nvrtcGetErrorString");
    library.bind(create, "nvrtcCreateProgram");
    library.bind(destroy, "nvrtcDestroyProgram");
    library.bind(compile, "nvrtcCompileProgram");
    library.bind(log.size, "nvrtcGetProgramLogSize");
    library.bind(log.read, "nvrtcGetProgramLog");
    library.bind(cubin.size, "nvrtcGetCUBINSize");
    library.bind(cubin.read, "nvrtcGetCUBIN");
    library.bind(ptx.size, "nvrtcGetPTXSize");
    library.bind(ptx.read, "nvrtcGetPTX");
    check(version(&major, &minor));
  }

  void check(int status) const {
    if (status != 0) fail("NVRTC failed: {}", error_string(status));
  }

  int (*version)(int* major, int* minor) = nullptr;
  int (*architecture_count)(int* count) = nullptr;
  int (*architectures)(int* all) = nullptr;
  const char* (*error_string)(int status) = nullptr;
  int (*create)(void** program, const char* source, const char* name, int count, const char* const* headers,
                const char* const* names) = nullptr;
  int (*destroy)(void** program) = nullptr;
  int (*compile)(void* program, int count, const char* const* options) = nullptr;
  int major = 0;
  int minor = 0;
  Reader log;
  Reader cubin;
  Reader ptx;
};

class Compilation {
 public:
  explicit Compilation(const std::string& text) {
    void* program = nullptr;
    nvrtc_.check(nvrtc_.create(&program, text.c_str(), "kernel.cu", 0, nullptr, nullptr));
    program_.reset(program, [destroy = nvrtc_.destroy](void* last) { destroy(&last); });
    const std::string target = header_of(text).instructions;
    const std::string architecture = "--gpu-architecture=" + target.substr(target.find(':') + 1);
    // Kernels say themselves where a product is not rounded.
    const std::array options{architecture.c_str(), "--fmad=false", "--disable-warnings",
                             "--ptxas-options=--verbose"};
    if (nvrtc_.compile(program, options.size(), options.data()) != 0)
      fail("NVRTC rejected a kernel for {}: {}", target, this->text(nvrtc_.log));
  }

  std::string bytes(const Nvrtc::Reader& reader) const {
    size_t size = 0;
    nvrtc_.check(reader.size(program_.get(), &size));
    std::string result(size, '\0');
    nvrtc_.check(reader.read(program_.get(), result.data()));
    return result;
  }

  std::string text(const Nvrtc::Reader& reader) const {
    const std::string all = bytes(reader);
    return all.substr(0, all.find('\0'));
  }

 private:
  const Nvrtc& nvrtc_ = Nvrtc::get();
  std::shared_ptr<void> program_;
};

bool is_cuda(const std::string& text) { return header_of(text).instructions.starts_with("cuda"); }

}  // namespace

void require_compiler_for(const Gpu& gpu) {
  if (!gpu.is_cuda()) return;
  const int newest = newest_nvrtc_for(gpu);
  const Nvrtc& nvrtc = Nvrtc::get(newest);
  require<Unsupported>(
      nvrtc.major <= newest,
      "the driver of {0} is for CUDA {1}, and cannot load what NVRTC {2} compiles: update it{3}", gpu.name,
      newest, nvrtc.major, newest == 12 ? ", or install nvidia-cuda-nvrtc-cu12" : "");
  int count = 0;
  nvrtc.check(nvrtc.architecture_count(&count));
  std::vector<int> known(count);
  nvrtc.check(nvrtc.architectures(known.data()));
  require<InputError>(contains(known, gpu.architecture), "this NVRTC has no architecture sm_{}, but only {}",
                      gpu.architecture, join(known, [](int each) { return fmt::format("sm_{}", each); }));
}

std::string gpu_object(const std::string& text) {
  return is_cuda(text) ? to_string(header_of(text)) + Compilation(text).bytes(Nvrtc::get().cubin) : text;
}

std::string gpu_compiler_of(const std::string& text) {
  if (!is_cuda(text)) return "none";
  return fmt::format("nvrtc-{}.{}/1", Nvrtc::get().major, Nvrtc::get().minor);
}

std::string ptx_of(const std::string& text) {
  const Compilation compilation(text);
  std::string result;
  std::istringstream report(compilation.text(Nvrtc::get().log));
  for (std::string line; std::getline(report, line);) result += "// " + line + "\n";
  return result + compilation.text(Nvrtc::get().ptx);
}

}  // namespace strop
