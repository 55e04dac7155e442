#include "codegen/gpu_text.h"

#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "codegen/dialect.h"
#include "device/gpu_code.h"
#include "kernel/block_tile.h"
#include "runtime/functions.h"

// Each lane of a vector is a variable of its own. Only loads and stores move whole vectors.

namespace strop {
namespace {

/// An innermost loop is unrolled if it then has at most this many instructions.
constexpr int64_t most_unrolled = 2048;
/// The compiler moves all loads of an unrolled loop to its start. With more words than this under way, a
/// thread has so many registers that few others fit beside it.
constexpr int64_t most_loaded_words = 64;
constexpr std::string_view fields = "xyzw";

int bytes_of(Element element) {
  if (element == Element::int64 || element == Element::float64) return 8;
  if (element == Element::byte) return 1;
  return element == Element::int16 ? 2 : 4;
}

const char* symbol_of(Op op) {
  switch (op) {
    case Op::add: return "+";
    case Op::sub: return "-";
    case Op::mul: return "*";
    case Op::div: return "/";
    case Op::bit_and: return "&";
    case Op::bit_or: return "|";
    case Op::bit_xor: return "^";
    case Op::equal: return "==";
    case Op::less: return "<";
    case Op::less_equal: return "<=";
    default: fail("{} has no instruction", name_of(op));
  }
}

class Printer {
 public:
  Printer(const LoopFunction& function, const Target& target)
      : function_(function),
        dialect_(target.gpu.value_or(Gpu())),
        live_(live_values(function)),
        header_{target.isa} {}

  std::string text(const LoweredKernel& kernel, int buffers) {
    header_.threads = kernel.threads;
    header_.shared_bytes = round_up(kernel.shared_bytes, widest_gpu_access);
    header_.has_scratch = kernel.scratch_bytes != 0;
    if (dialect_.gpu().overlaps_kernels()) {  // all else may touch what earlier kernels do
      for (const auto& [number, bytes] : kernel.weights)
        line("{}(b{}, {});", dialect_.helper("fetch_early"), number, bytes);
      line("{}();", dialect_.helper("await_earlier_kernels"));
    }
    line("const long thread = {}();", dialect_.helper("own_thread"));
    const std::string block = dialect_.helper("own_block") + "()";
    if (header_.has_scratch) {
      line("scratch += {} * scratch_bytes;", block);
      open("for (long task = {}; task < tasks; task += {}())", block, dialect_.helper("all_blocks"));
      print(function_.body);
      line("{}();", dialect_.helper("meet"));
      close();
    } else {
      line("const long task = {};", block);
      print(function_.body);
    }
    header_.sizes.assign(sizes_.begin(), sizes_.end());

    std::vector<std::string> pointers;
    std::vector<std::string> integers;
    for (const int number : first_integers(buffers)) pointers.push_back(fmt::format("b{}", number));
    if (header_.has_scratch) pointers.emplace_back("scratch");
    if (header_.may_fault) pointers.emplace_back("fault");
    for (const int number : sizes_) integers.push_back(fmt::format("s{}", number));
    if (header_.has_scratch) integers.insert(integers.end(), {"scratch_bytes", "tasks"});
    return to_string(header_) + dialect_.opening(header_, pointers, integers) + text_ + "}\n";
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += std::string(indent_, ' ') + fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  template <class... Args>
  void open(fmt::format_string<Args...> format, Args&&... args) {
    line("{} {{", fmt::format(format, std::forward<Args>(args)...));
    indent_ += 2;
  }

  void close() {
    indent_ -= 2;
    line("}}");
  }

  Type type_of(Reg reg) const { return function_[reg].type; }

  std::string constant(Element element, Number value) {
    const bool is_single = element == Element::float32;
    if (element == Element::bit) return value.integer != 0 ? "true" : "false";
    if (!is_float(element)) {
      if (value.integer == INT64_MIN) return fmt::format("({}L - 1)", INT64_MIN + 1);
      return element == Element::int64 ? fmt::format("({}L)", value.integer)
                                       : fmt::format("({})({})", dialect_.type(element), value.integer);
    }
    if (std::isfinite(value.real))
      return is_single ? fmt::format("({:#}f)", static_cast<float>(value.real))
                       : fmt::format("({:#})", value.real);
    return is_single ? fmt::format("{}((int){:#x}u)", dialect_.helper("as_float"),
                                   std::bit_cast<uint32_t>(static_cast<float>(value.real)))
                     : fmt::format("{}((long){:#x}ul)", dialect_.helper("as_double"),
                                   std::bit_cast<uint64_t>(value.real));
  }

  std::string argument(KernelArgument which) {
    switch (which) {
      case KernelArgument::scratch: return "scratch";
      case KernelArgument::fault: header_.may_fault = true; return "fault";
      case KernelArgument::work_item: return "task";
      case KernelArgument::thread: return "thread";
      case KernelArgument::shared: return "shared";
      default: fail("a GPU's kernel has no argument {}", static_cast<int>(which));
    }
  }

  /// A scalar is the same in every lane.
  std::string name(Reg reg, int lane = 0) {
    const Instruction& made = function_[reg];
    const auto number = static_cast<int>(made.value.integer);
    switch (made.code) {
      case Code::argument: return argument(static_cast<KernelArgument>(number));
      case Code::parameter:
        if (made.type.element == Element::pointer) return fmt::format("b{}", number);
        return fmt::format("s{}", *sizes_.insert(number).first);
      case Code::constant: return constant(made.type.element, made.value);
      case Code::steps: return constant(made.type.element, {.integer = lane * made.value.integer});
      case Code::splat:
      case Code::first_lane: return name(made.operands[0]);
      case Code::lanes_from: return name(made.operands[0], number + (made.type.lanes == 1 ? 0 : lane));
      default: return (is_short(reg) ? "(long)" : "") + variable(reg, lane);
    }
  }

  std::string variable(Reg reg, int lane) const {
    return fmt::format("v{}", static_cast<int>(reg)) +
           (type_of(reg).lanes == 1 ? "" : fmt::format("_{}", lane));
  }

  /// It is held as an int, and the device's compiler then narrows what makes it.
  bool is_short(Reg reg) const { return function_[reg].is_short && function_[reg].code != Code::loop; }

  /// Integers wrap around, which in C only unsigned ones may.
  std::string wrapping(Element element, const std::string& a, const char* symbol, const std::string& b) {
    return fmt::format("({0})((unsigned {0}){1} {2} (unsigned {0}){3})", dialect_.type(element), a, symbol,
                       b);
  }

  std::string operation(const Instruction& made, const std::vector<std::string>& x) {
    const Element element = type_of(made.operands.back()).element;
    const bool wraps = element == Element::int32 || element == Element::int64;
    const auto negated = [&] { return wraps ? wrapping(element, "0", "-", x[0]) : "-" + x[0]; };
    switch (made.op) {
      case Op::neg: return negated();
      case Op::abs:
        return wraps ? fmt::format("{0} < 0 ? {1} : {0}", x[0], negated()) : call("fabs", element, x);
      case Op::sqrt: return call("sqrt", element, x);
      case Op::fma: return call("fma", element, x);
      case Op::select: return fmt::format("{} ? {} : {}", x[0], x[1], x[2]);
      default: break;
    }
    if (wraps && made.op >= Op::add && made.op <= Op::mul)
      return wrapping(element, x[0], symbol_of(made.op), x[1]);
    return fmt::format("{} {} {}", x[0], symbol_of(made.op), x[1]);
  }

  std::string call(std::string_view function, Element element, const std::vector<std::string>& x) {
    return fmt::format("{}({})", dialect_.maths(function, element), joined(x));
  }

  std::string expression(const Instruction& made, int lane) {
    const Element element = made.type.element;
    std::vector<std::string> x;
    for (const Reg operand : made.operands) x.push_back(name(operand, lane));
    const auto helped = [&](const std::string& helper) {
      return fmt::format("{}({})", dialect_.helper(helper), x[0]);
    };
    switch (made.code) {
      case Code::operation: return operation(made, x);
      case Code::unsigned_divide: return wrapping(element, x[0], "/", x[1]);
      case Code::shift_left: return wrapping(element, x[0], "<<", x[1]);
      case Code::shift_right: return fmt::format("{} >> {}", x[0], x[1]);
      case Code::convert:
        return element == Element::bit ? x[0] + " != 0" : fmt::format("({}){}", dialect_.type(element), x[0]);
      case Code::reinterpret: return helped("as_" + dialect_.type(element));
      case Code::nearest: return "(int)" + call("rint", Element::float32, x);
      case Code::from_half: return helped("from_half");
      case Code::to_half: return helped("to_half");
      case Code::call: return call(functions()[made.value.integer].name, element, x);
      case Code::any:
        return join(
            first_integers(type_of(made.operands[0]).lanes),
            [&](int each) { return name(made.operands[0], each); }, " | ");
      case Code::offset: return fmt::format("{} + {} * {}", x[0], x[1], made.value.integer);
      case Code::load:
        return x.size() == 1 ? element_at(made, element, lane)
                             : fmt::format("{} ? {} : 0", x[1], element_at(made, element, lane));
      default: fail("a GPU has no instruction {}", static_cast<int>(made.code));
    }
  }

  std::string cast_pointer(Reg pointer, const std::string& type, int lane) {
    return fmt::format("(({}){})", dialect_.pointer_to(type, type_of(pointer).element), name(pointer, lane));
  }

  std::string element_at(const Instruction& access, Element element, int lane) {
    const Reg pointer = access.operands[0];
    return fmt::format("{}[{}]", cast_pointer(pointer, dialect_.type(element), lane),
                       type_of(pointer).lanes == 1 ? lane : 0);
  }

  /// The type that moves all of an access at once, or empty if it goes lane by lane.
  std::string vector_type(const Instruction& access, Type data, Reg mask) {
    const bool is_whole = access.value.integer == aligned_access &&
                          (mask == Reg::none || type_of(mask).lanes == 1) &&
                          data.lanes * bytes_of(data.element) <= widest_gpu_access;
    return is_whole ? (data.element == Element::byte ? "char" : dialect_.type(data.element)) +
                          std::to_string(data.lanes)
                    : "";
  }

  void define(Reg reg, const std::function<std::string(int lane)>& value) {
    for (int lane = 0; lane < type_of(reg).lanes; ++lane)
      line("{} {} = {};", dialect_.type(is_short(reg) ? Element::int32 : type_of(reg).element),
           variable(reg, lane), value(lane));
  }

  void load(Reg reg, const Instruction& made) {
    if (made.value.integer == fragment_access) {
      const std::string words =
          join(first_integers(made.type.lanes), [&](int lane) { return variable(reg, lane); });
      line("int {};", words);
      line("{}({}, {});", dialect_.helper("load_fragment"), words, name(made.operands[0]));
      return;
    }
    const Reg mask = made.operands.size() > 1 ? made.operands[1] : Reg::none;
    const std::string type = vector_type(made, made.type, mask);
    if (type.empty()) {
      define(reg, [&](int lane) { return expression(made, lane); });
      return;
    }
    const std::string whole = fmt::format("w{}", static_cast<int>(reg));
    line("{} {} = {{{}}};", type, whole, joined(std::vector<std::string>(made.type.lanes, "0")));
    line("{}{} = *{};", mask == Reg::none ? "" : fmt::format("if ({}) ", name(mask)), whole,
         cast_pointer(made.operands[0], type, 0));
    define(reg, [&](int lane) { return fmt::format("{}.{}", whole, fields[lane]); });
  }

  void store(Reg reg, const Instruction& made) {
    const Reg value = made.operands[1];
    const Reg mask = made.operands.size() > 2 ? made.operands[2] : Reg::none;
    const auto guard = [&](int lane) {
      return mask == Reg::none ? "" : fmt::format("if ({}) ", name(mask, lane));
    };
    const Type data = type_of(value);
    if (const std::string type = vector_type(made, data, mask); !type.empty()) {
      const std::string whole = fmt::format("w{}", static_cast<int>(reg));
      line("{} {} = {{{}}};", type, whole,
           join(first_integers(data.lanes), [&](int lane) { return name(value, lane); }));
      line("{}*{} = {};", guard(0), cast_pointer(made.operands[0], type, 0), whole);
      return;
    }
    for (int lane = 0; lane < data.lanes; ++lane)
      line("{}{} = {};", guard(lane), element_at(made, data.element, lane), name(value, lane));
  }

  /// Each half of the columns is one instruction, whose four sums are two of each row.
  void tensor_product(Reg reg, const Instruction& made) {
    const std::vector<Reg>& x = made.operands;
    define(reg, [&](int lane) { return name(x[0], lane); });
    for (int half = 0; half < 2; ++half) {
      const int first = 2 * half;
      line("{}({});", dialect_.tensor_product(static_cast<Element>(made.value.integer)),
           joined(std::array{name(reg, first), name(reg, first + 1), name(reg, first + 4),
                             name(reg, first + 5), name(x[1], 0), name(x[1], 1), name(x[1], 2), name(x[1], 3),
                             name(x[2], first), name(x[2], first + 1)}));
    }
  }

  void copy(const Instruction& made) {
    const std::vector<Reg>& x = made.operands;
    line("{}({}, {}, {});", dialect_.helper("start_copy"), name(x[0]), name(x[1]),
         x.size() > 2 ? name(x[2]) : "true");
  }

  /// 0 leaves it to the compiler.
  int64_t unrolling_of(const Instruction& loop) const {
    const Instruction& count = function_[loop.operands[0]];
    int64_t size = 0;
    int64_t loaded = 0;
    for (const Reg reg : loop.body) {
      const Instruction& made = function_[reg];
      if (made.code == Code::loop || made.code == Code::barrier) return 0;
      size += made.type.lanes;
      if (made.code == Code::load && type_of(made.operands[0]).element == Element::pointer)
        loaded += made.type.lanes;
    }
    if (count.code != Code::constant) return 0;
    if (loaded * count.value.integer > most_loaded_words)
      return std::max<int64_t>(most_loaded_words / loaded, 1);
    return count.value.integer <= most_unrolled / std::max<int64_t>(size, 1) ? count.value.integer : 0;
  }

  void loop(Reg reg, const Instruction& made) {
    for (const Carried& value : made.carried)
      define(value.after, [&](int lane) { return name(value.initial, lane); });
    if (const int64_t times = dialect_.gpu().is_cuda() ? unrolling_of(made) : 0)
      line("#pragma unroll {}", times);
    open("for (long {0} = 0; {0} < {1}; ++{0})", name(reg), name(made.operands[0]));
    for (const Carried& value : made.carried)
      define(value.inside, [&](int lane) { return name(value.after, lane); });
    print(made.body);
    for (const Carried& value : made.carried) {
      for (int lane = 0; lane < type_of(value.after).lanes; ++lane)
        line("{} = {};", name(value.after, lane), name(value.next, lane));
    }
    close();
  }

  void print(const std::vector<Reg>& body) {
    for (const Reg reg : body) {
      const Instruction& made = function_[reg];
      if (!live_[static_cast<size_t>(reg)]) continue;
      switch (made.code) {
        case Code::argument:
        case Code::parameter:
        case Code::constant:
        case Code::steps:
        case Code::splat:
        case Code::first_lane:
        case Code::lanes_from: break;  // `name` spells these out
        case Code::loop: loop(reg, made); break;
        case Code::branch:
          open("if ({})", name(made.operands[0]));
          print(made.body);
          close();
          break;
        case Code::barrier: line("{}();", dialect_.helper("meet")); break;
        case Code::copy: copy(made); break;
        case Code::end_batch:
          if (dialect_.gpu().copies_in_background()) line("{}();", dialect_.helper("end_batch"));
          break;
        case Code::await_batches:
          if (dialect_.gpu().copies_in_background())
            line("{}();", dialect_.await_batches(made.value.integer));
          break;
        case Code::load: load(reg, made); break;
        case Code::store:
        case Code::stream: store(reg, made); break;
        case Code::tensor_product: tensor_product(reg, made); break;
        default: define(reg, [&](int lane) { return expression(made, lane); });
      }
    }
  }

  const LoopFunction& function_;
  Dialect dialect_;
  std::vector<bool> live_;
  GpuHeader header_;
  std::set<int> sizes_;
  std::string text_;
  size_t indent_ = 2;
};

}  // namespace

std::string gpu_text(const LoweredKernel& kernel, int buffers, const Target& target) {
  return Printer(kernel.function, target).text(kernel, buffers);
}

}  // namespace strop
