#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <regex>
#include <sstream>

#include "stand_in.h"

namespace {

constexpr std::array architectures{75, 80, 90, 100};

struct Program {
  std::string source;
  std::string log{};
  std::string cubin{};
};

Program& own(nvrtcProgram program) { return *reinterpret_cast<Program*>(program); }

std::string contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

/// The kernel as it is, but that its inline assembly becomes a call. Then comes a function that starts it.
std::string for_the_processor(const std::string& source, stand_in::Image& image) {
  const size_t start = source.find("extern \"C\" __global__");
  std::string helpers = std::regex_replace(source.substr(0, start), std::regex(R"re([ :]*: "memory")re"), "");
  helpers = std::regex_replace(helpers, std::regex(R"re([\s:,]+"[=+]?[fhlr]"\((\w+)\))re"), ", $1");
  helpers = std::regex_replace(helpers, std::regex(R"re(asm( volatile)?\()re"), "inline_ptx(");
  std::string kernel = source.substr(start);
  constexpr std::string_view shared = "extern __shared__ float4 vectors[]";
  if (const size_t place = kernel.find(shared); place != std::string::npos)
    kernel.replace(place, shared.size(), "char* vectors = services->shared");
  image.awaits_earlier_kernels = kernel.find("await_earlier_kernels()") != std::string::npos;
  const std::string line = source.substr(start, source.find('\n', start) - start);
  image.most_threads = std::stoi(line.substr(line.find('(') + 1));
  std::istringstream parameters(line.substr(line.rfind('(') + 1));
  std::string call;
  for (std::string parameter; std::getline(parameters, parameter, ','); ++image.arguments) {
    const bool is_pointer = parameter.find('*') != std::string::npos;
    image.pointers += is_pointer ? 1 : 0;
    call += std::string(call.empty() ? "" : ", ") + (is_pointer ? "(char*)" : "") + "a[" +
            std::to_string(image.arguments) + "]";
  }
  return helpers + kernel + "extern \"C\" void entry(const long* a) { strop_kernel(" + call + "); }\n";
}

/// The build puts it beside this library.
std::string builtins() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&builtins), &own);
  return std::filesystem::canonical(own.dli_fname).replace_filename("builtins.h");
}

nvrtcResult copy_out(const std::string& bytes, char* place) {
  std::ranges::copy(bytes, place);
  return NVRTC_SUCCESS;
}

nvrtcResult size_out(const std::string& bytes, size_t* size) {
  *size = bytes.size();
  return NVRTC_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = *minor = 0;  // so that no cache takes its code for the real one's
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = architectures.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* all) {
  std::ranges::copy(architectures, all);
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "an error of the stand-in"; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/, int /*count*/,
                               const char* const* /*headers*/, const char* const* /*names*/) {
  *program = reinterpret_cast<nvrtcProgram>(new Program{source});
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete &own(*program);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  stand_in::Image image;
  constexpr std::string_view prefix = "--gpu-architecture=sm_";
  for (int i = 0; i < count; ++i) {
    if (std::string_view(options[i]).starts_with(prefix))
      image.architecture = std::stoi(options[i] + prefix.size());
  }
  if (image.architecture == 0) return NVRTC_ERROR_INVALID_OPTION;

  static std::atomic<int> serial = 0;
  const std::string stem = std::filesystem::temp_directory_path() /
                           ("strop-stand-in-" + std::to_string(getpid()) + "-" + std::to_string(serial++));
  std::ofstream(stem + ".cpp") << for_the_processor(own(program).source, image);
  const std::string command =
      "g++ -std=c++20 -O0 -w -shared -fPIC -pipe -fsanitize=alignment -fsanitize-undefined-trap-on-error"
      " -include '" +
      builtins() + "' '" + stem + ".cpp' -o '" + stem + ".so' 2>'" + stem + ".log'";
  const bool compiled = std::system(command.c_str()) == 0;  // NOLINT(bugprone-command-processor)
  const std::string object = contents(stem + ".so");
  image.bytes = std::ssize(object);
  own(program).cubin = std::string(reinterpret_cast<const char*>(&image), sizeof(image)) + object;
  own(program).log = contents(stem + ".log") + '\0';
  for (const char* suffix : {".cpp", ".so", ".log"}) std::filesystem::remove(stem + suffix);
  return compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return size_out(own(program).log, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return copy_out(own(program).log, log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return size_out(own(program).cubin, size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) { return copy_out(own(program).cubin, cubin); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram /*program*/, size_t* /*size*/) {
  return NVRTC_ERROR_INVALID_PROGRAM;
}
nvrtcResult nvrtcGetPTX(nvrtcProgram /*program*/, char* /*ptx*/) { return NVRTC_ERROR_INVALID_PROGRAM; }

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
