#include "codegen/dialect.h"

#include "base/error.h"
#include "base/text.h"

namespace strop {
namespace {

/// An empty definition means that the dialect has it already.
struct Helper {
  std::string_view name;
  std::string_view cuda;
  std::string_view opencl;
};

constexpr std::array<Helper, 15> helpers{{
    {"as_int", "int as_int(float x) { return __float_as_int(x); }", ""},
    {"as_float", "float as_float(int x) { return __int_as_float(x); }", ""},
    {"as_long", "long as_long(double x) { return __double_as_longlong(x); }", ""},
    {"as_double", "double as_double(long x) { return __longlong_as_double(x); }", ""},
    {"from_half",
     R"(float from_half(short x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; })",
     "float from_half(short x) { return vload_half(0, (const half*)&x); }"},
    {"to_half",
     R"(short to_half(float x) { short y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; })",
     "short to_half(float x) { short y; vstore_half_rte(x, 0, (half*)&y); return y; }"},
    {"own_thread", "long own_thread() { return threadIdx.x; }",
     "long own_thread() { return get_local_id(0); }"},
    {"own_block", "long own_block() { return blockIdx.x; }", "long own_block() { return get_group_id(0); }"},
    {"all_blocks", "long all_blocks() { return gridDim.x; }",
     "long all_blocks() { return get_num_groups(0); }"},
    {"meet", "void meet() { __syncthreads(); }",
     "#define meet() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)"},
    // Only CUDA's kernels have the rest.
    {"start_copy", R"(void start_copy(char* to, char* from, bool is_there) {
  int place = __cvta_generic_to_shared(to), bytes = is_there ? 16 : 0;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(place), "l"(from), "r"(bytes) : "memory");
})",
     ""},
    {"end_batch", R"(void end_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); })", ""},
    {"fetch_early", R"(void fetch_early(char* weights, int all) {
  int share = ((all - 1) / 256 / gridDim.x + 1) * 256;
  long first = (long)blockIdx.x * share;
  char* start = weights + first;
  int bytes = all - first < share ? all - first : share;
  if (threadIdx.x == 0 && first < all) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(start), "r"(bytes));
})",
     ""},
    {"await_earlier_kernels", R"(void await_earlier_kernels() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
})",
     ""},
    {"load_fragment", R"(void load_fragment(int& w0, int& w1, int& w2, int& w3, char* line) {
  int place = __cvta_generic_to_shared(line);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(w0), "=r"(w1), "=r"(w2), "=r"(w3) : "r"(place) : "memory");
})",
     ""},
}};

/// Of a type, and the steps of the depth that two words have for a warp.
constexpr std::string_view tensor_instruction =
    R"(void mma_{0}(float& c0, float& c1, float& c2, float& c3, int a0, int a1, int a2, int a3, int b0, int b1) {{
  asm volatile("mma.sync.aligned.m16n8k{1}.row.col.f32.{0}.{0}.f32 {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}})";

constexpr std::string_view log_add_exp =
    "{0} logaddexp_{0}({0} a, {0} b) {{ return a == b ? a + ({0})0.6931471805599453{1} : fmax{2}(a, b) + "
    "log1p{2}(exp{2}(-fabs{2}(a - b))); }}";

constexpr std::array in_both_libraries{"exp",   "exp2",  "expm1", "log",  "log2", "log10",  "log1p", "sin",
                                       "cos",   "tan",   "asin",  "acos", "atan", "sinh",   "cosh",  "tanh",
                                       "asinh", "acosh", "atanh", "erf",  "erfc", "lgamma", "pow",   "fmod",
                                       "atan2", "hypot", "sqrt",  "fabs", "fma",  "rint"};

constexpr std::array<std::pair<std::string_view, std::string_view>, 9> only_in_cuda{{
    {"erfinv", "erfinv"},
    {"erfcx", "erfcx"},
    {"ndtri", "normcdfinv"},
    {"i0", "cyl_bessel_i0"},
    {"i1", "cyl_bessel_i1"},
    {"bessel_j0", "j0"},
    {"bessel_j1", "j1"},
    {"bessel_y0", "y0"},
    {"bessel_y1", "y1"},
}};

}  // namespace

std::string Dialect::type(Element element) {
  switch (element) {
    case Element::bit: return "bool";
    case Element::byte: return "signed char";
    case Element::int16: return "short";
    case Element::int32: return "int";
    case Element::int64: return "long";
    case Element::float32: return "float";
    case Element::float64:
      require<Unsupported>(gpu_.has_float64, "{} has no float64", gpu_.name);
      has_doubles_ = true;
      return "double";
    default: return pointer_to("char", element);
  }
}

std::string Dialect::pointer_to(const std::string& type, Element pointer) const {
  if (gpu_.is_cuda()) return type + "*";
  return (pointer == Element::shared_pointer ? "__local " : "__global ") + type + "*";
}

std::string Dialect::helper(const std::string& name) {
  const Helper& found = *std::ranges::find(helpers, name, &Helper::name);
  if (const std::string_view text = gpu_.is_cuda() ? found.cuda : found.opencl; !text.empty())
    definitions_.emplace(text);
  return name;
}

std::string Dialect::tensor_product(Element element) {
  const bool is_single = element == Element::float32;
  const std::string name = is_single ? "tf32" : element == Element::float16 ? "f16" : "bf16";
  definitions_.insert(fmt::format(tensor_instruction, name, is_single ? 8 : 16));
  return "mma_" + name;
}

std::string Dialect::await_batches(int64_t left) {
  definitions_.insert(fmt::format(
      R"(void await_all_but_{0}() {{ asm volatile("cp.async.wait_group {0};" ::: "memory"); }})", left));
  return fmt::format("await_all_but_{}", left);
}

std::string Dialect::maths(std::string_view function, Element element) {
  const bool is_single = element == Element::float32;
  const char* suffix = gpu_.is_cuda() && is_single ? "f" : "";
  if (function == "logaddexp") {
    definitions_.insert(fmt::format(log_add_exp, type(element), is_single ? "f" : "", suffix));
    return "logaddexp_" + type(element);
  }
  if (contains(in_both_libraries, function)) return std::string(function) + suffix;
  const auto* found =
      std::ranges::find(only_in_cuda, function, [](const auto& names) { return names.first; });
  require<Unsupported>(gpu_.is_cuda() && found != only_in_cuda.end(),
                       "the function {} is not implemented for {}", function,
                       gpu_.is_cuda() ? "CUDA" : "OpenCL");
  return std::string(found->second) + suffix;
}

std::string Dialect::opening(const GpuHeader& header, const std::vector<std::string>& pointers,
                             const std::vector<std::string>& integers) const {
  const bool is_cuda = gpu_.is_cuda();
  std::string text = is_cuda ? "" : "#pragma OPENCL FP_CONTRACT OFF\n";
  if (has_doubles_ && !is_cuda) text += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
  for (const std::string& definition : definitions_)
    text += (is_cuda ? "static __device__ __forceinline__ " : "") + definition + "\n";

  std::vector<std::string> parameters;
  for (const std::string& name : pointers)
    parameters.push_back(is_cuda ? "char* " + name
                                 : fmt::format("__global char* {0}_buffer, long {0}_offset", name));
  for (const std::string& name : integers) parameters.push_back("long " + name);
  // Unless one block on a unit is said to be enough, ptxas may spill to make room for another.
  text += is_cuda
              ? fmt::format("extern \"C\" __global__ void __launch_bounds__({}, 1) ", header.threads)
              : fmt::format("__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void ", header.threads);
  text += fmt::format("{}({}) {{\n", gpu_kernel_name, joined(parameters));
  for (const std::string& name : is_cuda ? std::vector<std::string>() : pointers)
    text += fmt::format("  __global char* {0} = {0}_buffer + {0}_offset;\n", name);
  if (header.shared_bytes == 0) return text;
  // CUDA gives more than 48 KiB only at the launch.
  text += is_cuda ? "  extern __shared__ float4 vectors[];\n"
                  : fmt::format("  __local float4 vectors[{}];\n", header.shared_bytes / (4 * sizeof(float)));
  return text + fmt::format("  {0} shared = ({0})vectors;\n", pointer_to("char", Element::shared_pointer));
}

}  // namespace strop
