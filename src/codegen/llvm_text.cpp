#include "codegen/llvm_text.h"

#include <bit>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "kernel/multiplier.h"
#include "runtime/functions.h"

namespace strop {
namespace {

constexpr int most_lanes = 16;

/// On a branch, it keeps the spills of the rare side out of the usual one.
constexpr const char* rarely = R"(, !prof !{!"branch_weights", i32 1, i32 1000000})";

struct ElementSpelling {
  const char* name;
  const char* suffix;  // in the name of an intrinsic
  int bits;
};

const ElementSpelling& spelling(Element element) {
  static constexpr std::array<ElementSpelling, 11> table{{{"void", "", 0},
                                                          {"i1", "i1", 1},
                                                          {"i8", "i8", 8},
                                                          {"i16", "i16", 16},
                                                          {"i32", "i32", 32},
                                                          {"i64", "i64", 64},
                                                          {"half", "f16", 16},
                                                          {"bfloat", "bf16", 16},
                                                          {"float", "f32", 32},
                                                          {"double", "f64", 64},
                                                          {"ptr", "p0", 64}}};
  return table.at(static_cast<size_t>(element));
}

std::string name_of(Type type) {
  const char* element = spelling(type.element).name;
  return type.lanes == 1 ? element : fmt::format("<{} x {}>", type.lanes, element);
}

std::string suffix_of(Type type) {
  const char* element = spelling(type.element).suffix;
  return type.lanes == 1 ? element : fmt::format("v{}{}", type.lanes, element);
}

std::string constant_text(Type type, Number value) {
  const std::string one = is_float(type.element)
                              ? fmt::format("0x{:016X}", std::bit_cast<uint64_t>(value.real))
                              : std::to_string(value.integer);
  return type.lanes == 1 ? one : fmt::format("splat ({} {})", spelling(type.element).name, one);
}

template <class Lane>
std::string vector_text(Type type, Lane lane) {
  const auto item = [&](int i) { return fmt::format("{} {}", spelling(type.element).name, lane(i)); };
  return "<" + join(first_integers(type.lanes), item) + ">";
}

const char* mnemonic(Op op, Element element) {
  const bool real = is_float(element);
  switch (op) {
    case Op::add: return real ? "fadd" : "add";
    case Op::sub: return real ? "fsub" : "sub";
    case Op::mul: return real ? "fmul" : "mul";
    case Op::div: return real ? "fdiv" : "sdiv";
    case Op::bit_and: return "and";
    case Op::bit_or: return "or";
    case Op::bit_xor: return "xor";
    case Op::equal: return real ? "fcmp oeq" : "icmp eq";
    case Op::less: return real ? "fcmp olt" : (element == Element::bit ? "icmp ult" : "icmp slt");
    case Op::less_equal: return real ? "fcmp ole" : (element == Element::bit ? "icmp ule" : "icmp sle");
    default: fail("{} has no instruction", name_of(op));
  }
}

/// An argument of an intrinsic.
struct Argument {
  Type type;
  std::string value;
};

class Printer {
 public:
  Printer(const LoopFunction& function, const Target& target)
      : function_(function), target_(target), live_(live_values(function)) {
    print(function.body);
    if (streams_) line("fence seq_cst");  // streamed stores are not ordered with others
  }

  std::string module() const {
    // Without the two widths, LLVM splits 512-bit operations for some processors.
    const std::string attributes =
        fmt::format(R"(nounwind "target-cpu"="{0}" "target-features"="{1}" "tune-cpu"="generic" )"
                    R"("prefer-vector-width"="{2}" "min-legal-vector-width"="{2}")",
                    is_arm() ? "generic" : level(), joined(features_, ","), 32 * target_.lanes);
    return fmt::format(
        "target triple = \"{}-unknown-linux-gnu\"\n"
        "define void @kernel(ptr %a0, ptr %a1, ptr %a2, ptr %a3, ptr %a4, i64 %a5) #0 {{\n"
        "entry:\n"
        "{}{}  ret void\n"
        "}}\n"
        "{}attributes #0 = {{ {} }}\n",
        is_arm() ? "aarch64" : "x86_64", stack_, text_, joined(declarations_, ""), attributes);
  }

 private:
  const std::string& level() const { return target_.emulator.empty() ? target_.isa : target_.emulator; }
  bool is_arm() const { return level() == "aarch64"; }

  Type type_of(Reg reg) const { return function_[reg].type; }

  std::string name(Reg reg) const {
    const Instruction& made = function_[reg];
    switch (made.code) {
      case Code::argument: return fmt::format("%a{}", made.value.integer);
      case Code::constant: return constant_text(made.type, made.value);
      case Code::steps: return vector_text(made.type, [&](int lane) { return lane * made.value.integer; });
      default: return fmt::format("%v{}", static_cast<int>(reg));
    }
  }

  std::string typed(Reg reg) const { return name_of(type_of(reg)) + " " + name(reg); }

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += "  " + fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  void label(const std::string& block) {
    text_ += block + ":\n";
    block_ = block;
  }

  /// Declares the intrinsic, and returns the text of its call.
  std::string call(Type result, const std::string& intrinsic, const std::vector<Argument>& arguments) {
    const auto type = [](const Argument& each) { return name_of(each.type); };
    const auto whole = [](const Argument& each) { return name_of(each.type) + " " + each.value; };
    declarations_.insert(
        fmt::format("declare {} @llvm.{}({})\n", name_of(result), intrinsic, join(arguments, type)));
    return fmt::format("call {} @llvm.{}({})", name_of(result), intrinsic, join(arguments, whole));
  }

  Argument argument(Reg reg) const { return {type_of(reg), name(reg)}; }
  static Argument number(int64_t value) { return {{Element::int32}, std::to_string(value)}; }

  std::string binary(const char* instruction, const Instruction& made) const {
    return fmt::format("{} {}, {}", instruction, typed(made.operands[0]), name(made.operands[1]));
  }

  std::string operation(const Instruction& made) {
    const std::vector<Reg>& x = made.operands;
    const bool real = is_float(made.type.element);
    const std::string suffix = suffix_of(made.type);
    switch (made.op) {
      case Op::neg:
        return real ? "fneg " + typed(x[0])
                    : fmt::format("sub {} zeroinitializer, {}", name_of(made.type), name(x[0]));
      case Op::abs:
        return real ? call(made.type, "fabs." + suffix, {argument(x[0])})
                    : call(made.type, "abs." + suffix, {argument(x[0]), {{Element::bit}, "false"}});
      case Op::sqrt: return call(made.type, "sqrt." + suffix, {argument(x[0])});
      case Op::fma:
        return call(made.type, "fmuladd." + suffix, {argument(x[0]), argument(x[1]), argument(x[2])});
      case Op::select: return fmt::format("select {}, {}, {}", typed(x[0]), typed(x[1]), typed(x[2]));
      default: return binary(mnemonic(made.op, type_of(x[0]).element), made);
    }
  }

  std::string conversion(Reg reg, const Instruction& made) {
    const Reg x = made.operands[0];
    const Element from = type_of(x).element;
    const Element to = made.type.element;
    if (to == Element::bit)
      return fmt::format("{} {}, zeroinitializer", is_float(from) ? "fcmp une" : "icmp ne", typed(x));
    if (is_float(from) && is_float(to)) {
      return fmt::format("{} {} to {}", to == Element::float64 ? "fpext" : "fptrunc", typed(x),
                         name_of(made.type));
    }
    if (is_float(from)) {  // out of range gives poison, which must not spread
      line("{}.raw = fptosi {} to {}", name(reg), typed(x), name_of(made.type));
      return fmt::format("freeze {} {}.raw", name_of(made.type), name(reg));
    }
    const char* instruction = from == Element::bit ? "zext" : "sext";
    if (spelling(to).bits < spelling(from).bits) instruction = "trunc";
    if (is_float(to)) instruction = from == Element::bit ? "uitofp" : "sitofp";
    return fmt::format("{} {} to {}", instruction, typed(x), name_of(made.type));
  }

  std::string half_conversion(Reg reg, const Instruction& made) {
    const Reg x = made.operands[0];
    const std::string halves = name_of(Type{Element::float16, made.type.lanes});
    const bool widens = made.code == Code::from_half;
    line("{}.half = {} {} to {}", name(reg), widens ? "bitcast" : "fptrunc", typed(x), halves);
    return fmt::format("{} {} {}.half to {}", widens ? "fpext" : "bitcast", halves, name(reg),
                       name_of(made.type));
  }

  std::string dot(Reg reg, const Instruction& made) {
    using Kind = Multiplier::Kind;
    const auto kind = static_cast<Kind>(made.value.integer);
    const std::vector<Reg>& x = made.operands;
    const int lanes = made.type.lanes;
    const bool is_wide = lanes == most_lanes;
    if (target_.has_vnni && kind != Kind::vdpbf16ps) features_.insert(is_wide ? "+avx512vnni" : "+avxvnni");
    if (kind == Kind::sdot) {
      features_.insert("+dotprod");
      const Type bytes{Element::byte, 4 * lanes};
      for (const int n : {1, 2})
        line("{}.bytes{} = bitcast {} to {}", name(reg), n, typed(x[n]), name_of(bytes));
      return call(made.type, "aarch64.neon.sdot.v4i32.v16i8",
                  {argument(x[0]), {bytes, name(reg) + ".bytes1"}, {bytes, name(reg) + ".bytes2"}});
    }
    if (kind == Kind::vpdpbusd || (kind == Kind::vpmaddubsw && target_.has_vnni)) {
      return call(made.type, fmt::format("x86.avx512.vpdpbusd.{}", 32 * lanes),
                  {argument(x[0]), argument(x[1]), argument(x[2])});
    }
    const Type pairs{kind == Kind::vdpbf16ps ? Element::bfloat16 : Element::int16, 2 * lanes};
    const auto in_pairs = [&](int n) {
      const std::string result = fmt::format("{}.pairs{}", name(reg), n);
      if (type_of(x[n]).element == Element::int16) {
        line("{}.bytes = bitcast {} to <{} x i8>", result, typed(x[n]), pairs.lanes);
        line("{0} = sext <{1} x i8> {0}.bytes to {2}", result, pairs.lanes, name_of(pairs));
      } else {
        line("{} = bitcast {} to {}", result, typed(x[n]), name_of(pairs));
      }
      return Argument{pairs, result};
    };
    if (kind == Kind::vdpbf16ps) {
      features_.insert("+avx512bf16");
      return call(made.type, "x86.avx512bf16.dpbf16ps.512", {argument(x[0]), in_pairs(1), in_pairs(2)});
    }
    const char* narrow = lanes == 8 ? "x86.avx2.pmadd.wd" : "x86.sse2.pmadd.wd";
    const auto of_bytes = [&] {  // the sums of pairs, and ones to add those up with
      const Type bytes{Element::byte, 4 * lanes};
      for (const int n : {1, 2})
        line("{}.bytes{} = bitcast {} to {}", name(reg), n, typed(x[n]), name_of(bytes));
      const char* intrinsic = lanes == 8 ? "x86.avx2.pmadd.ub.sw" : "x86.ssse3.pmadd.ub.sw.128";
      line("{}.sums = {}", name(reg),
           call(pairs, is_wide ? "x86.avx512.pmaddubs.w.512" : intrinsic,
                {{bytes, name(reg) + ".bytes1"}, {bytes, name(reg) + ".bytes2"}}));
      return std::vector<Argument>{{pairs, name(reg) + ".sums"},
                                   {pairs, vector_text(pairs, [](int /*lane*/) { return 1; })}};
    };
    const std::vector factors = kind == Kind::vpmaddubsw ? of_bytes() : std::vector{in_pairs(1), in_pairs(2)};
    line("{}.products = {}", name(reg),
         is_arm() ? neon_pair_sums(name(reg), factors[0].value, factors[1].value)
                  : call(made.type, is_wide ? "x86.avx512.pmaddw.d.512" : narrow, factors));
    return fmt::format("add {}, {}.products", typed(x[0]), name(reg));
  }

  /// What vpmaddwd gives for two vectors of eight int16.
  std::string neon_pair_sums(const std::string& result, const std::string& a, const std::string& b) {
    const Type halves{Element::int16, 4};
    const Type words{Element::int32, 4};
    const auto products = [&](int first) {
      const auto half = [&](const std::string& factor) {
        line("{0}.from{1} = shufflevector <8 x i16> {0}, <8 x i16> poison, <4 x i32> {2}", factor, first,
             vector_text(words, [&](int lane) { return first + lane; }));
        return Argument{halves, fmt::format("{}.from{}", factor, first)};
      };
      line("{}.from{} = {}", result, first, call(words, "aarch64.neon.smull.v4i32", {half(a), half(b)}));
      return Argument{words, fmt::format("{}.from{}", result, first)};
    };
    return call(words, "aarch64.neon.addp.v4i32", {products(0), products(4)});
  }

  /// For Arm, LLVM would round the lanes one by one.
  std::string nearest(const Instruction& made) {
    const Reg x = made.operands[0];
    const char* intrinsic = is_arm() && made.type.lanes <= 4 ? "aarch64.neon.fcvtns" : "lrint";
    return call(made.type, fmt::format("{}.{}.{}", intrinsic, suffix_of(made.type), suffix_of(type_of(x))),
                {argument(x)});
  }

  /// LLVM's own ldexp would go lane by lane.
  std::string scale(const Instruction& made) {
    const Argument all_lanes{{Element::int16}, "-1"};
    const Argument current_rounding{{Element::int32}, "4"};
    const Argument x = argument(made.operands[0]);
    return call(made.type, "x86.avx512.mask.scalef.ps.512",
                {x, argument(made.operands[1]), x, all_lanes, current_rounding});
  }

  /// The operands go through the stack, so that one call serves all lanes.
  std::string library_call(const Instruction& made) {
    const std::string_view prefix =
        made.type.element == Element::float32 ? float_function_prefix : function_prefix;
    const std::string symbol = fmt::format("@{}{}", prefix, functions()[made.value.integer].name);
    declarations_.insert(fmt::format("declare void {}(ptr, ptr, i64)\n", symbol));
    stack_ = fmt::format("  %x0 = alloca [{0} x double], align 64\n  %x1 = alloca [{0} x double], align 64\n",
                         most_lanes);
    for (size_t i = 0; i < made.operands.size(); ++i)
      line("store {}, ptr %x{}, align 8", typed(made.operands[i]), i);
    line("call void {}(ptr %x0, ptr %x1, i64 {})", symbol, made.type.lanes);
    return fmt::format("load {}, ptr %x0, align 8", name_of(made.type));
  }

  bool is_split_for_avx2(Type data) const {
    return level() == "x86-64-v3" && data.lanes * spelling(data.element).bits > 256;
  }

  /// Where LLVM 19 splits a load for AVX2 and can work out its mask, it may load a part whose lanes are all
  /// clear. The fence keeps it from working that out.
  std::string opaque_mask(const std::string& result, const Argument& mask) {
    const Type floats{Element::float32, mask.type.lanes};
    const std::string integers = name_of(Type{Element::int32, mask.type.lanes});
    line("{}.signs = sext {} {} to {}", result, name_of(mask.type), mask.value, integers);
    line("{0}.floats = bitcast {1} {0}.signs to {2}", result, integers, name_of(floats));
    line("{}.fenced = {}", result,
         call(floats, "arithmetic.fence." + suffix_of(floats), {{floats, result + ".floats"}}));
    line("{0}.opaque = bitcast {1} {0}.fenced to {2}", result, name_of(floats), integers);
    line("{0} = icmp slt {1} {0}.opaque, zeroinitializer", result, integers);
    return result;
  }

  /// A load or a store, which may be masked, and gathers or scatters if it has a vector of pointers.
  std::string access(Reg reg, const Instruction& made) {
    const bool is_load = made.code == Code::load;
    const Reg pointer = made.operands[0];
    const Type data = is_load ? made.type : type_of(made.operands[1]);
    const bool masked = made.operands.size() > (is_load ? 1U : 2U);
    const bool scattered = type_of(pointer).lanes > 1;
    if (!masked && !scattered) {
      return is_load ? fmt::format("load {}, {}, align 1", name_of(data), typed(pointer))
                     : fmt::format("store {}, {}, align 1", typed(made.operands[1]), typed(pointer));
    }
    const Type bits{Element::bit, data.lanes};
    Argument mask{bits, masked ? name(made.operands.back()) : constant_text(bits, {.integer = 1})};
    if (is_load && !scattered && is_split_for_avx2(data)) mask.value = opaque_mask(name(reg) + ".mask", mask);
    const std::string suffix = suffix_of(data) + "." + suffix_of(type_of(pointer));
    const Argument alignment = number(spelling(data.element).bits / 8);
    if (is_load) {
      return call(data, (scattered ? "masked.gather." : "masked.load.") + suffix,
                  {argument(pointer), alignment, mask, {data, "zeroinitializer"}});
    }
    return call({}, (scattered ? "masked.scatter." : "masked.store.") + suffix,
                {argument(made.operands[1]), argument(pointer), alignment, mask});
  }

  std::string zip(const Instruction& made) {
    const int lanes = made.type.lanes;
    return picked(typed(made.operands[0]), typed(made.operands[1]), lanes,
                  [&](int lane) { return made.value.integer + lane / 2 + int64_t{lane % 2} * lanes; });
  }

  /// Lane i takes lane first + i × step of the source, counted round.
  static std::string shuffle(const std::string& source, Type type, int64_t first, int64_t step) {
    const Type indices{Element::int32, type.lanes};
    return fmt::format("shufflevector {0} {1}, {0} poison, {2} {3}", name_of(type), source, name_of(indices),
                       step == 0 ? "zeroinitializer" : vector_text(indices, [&](int lane) {
                         return (first + lane * step) % type.lanes;
                       }));
  }

  static std::string picked(const std::string& a, const std::string& b, int lanes,
                            const std::function<int64_t(int)>& source) {
    const Type indices{Element::int32, lanes};
    return fmt::format("shufflevector {}, {}, {} {}", a, b, name_of(indices), vector_text(indices, source));
  }

  /// Takes the lanes of one operand after another.
  std::string interleave(Reg reg, const Instruction& made) {
    const int count = length(made.operands);
    const int lanes = made.type.lanes;
    std::string merged = typed(made.operands[0]);
    for (int n = 1;; ++n) {
      const std::string next = picked(merged, typed(made.operands[n]), lanes, [&](int lane) {
        const int64_t place = made.value.integer * lanes + lane;
        if (place % count == n) return lanes + place / count;
        return n == 1 ? place / count : lane;
      });
      if (n + 1 == count) return next;
      line("{}.to{} = {}", name(reg), n, next);
      merged = fmt::format("{} {}.to{}", name_of(made.type), name(reg), n);
    }
  }

  /// Code::spread and Code::pick. Lanes that fall between those of the source are zero.
  std::string regroup(const Instruction& made) const {
    const Reg x = made.operands[0];
    const int from = type_of(x).lanes;
    const int to = made.type.lanes;
    const Type indices{Element::int32, to};
    const auto source = [&](int lane) {
      return lane * from % to == 0 ? lane * from / to + made.value.integer : from;
    };
    return fmt::format("shufflevector {}, {} zeroinitializer, {} {}", typed(x), name_of(type_of(x)),
                       name_of(indices), vector_text(indices, source));
  }

  std::string expression(Reg reg, const Instruction& made) {
    const Reg x = made.operands[0];
    switch (made.code) {
      case Code::operation: return operation(made);
      case Code::unsigned_divide: return binary("udiv", made);
      case Code::unsigned_less_equal: return binary("icmp ule", made);
      case Code::shift_left: return binary("shl", made);
      case Code::shift_right: return binary("ashr", made);
      case Code::convert: return conversion(reg, made);
      case Code::nearest: return nearest(made);
      case Code::scale: return scale(made);
      case Code::from_half:
      case Code::to_half: return half_conversion(reg, made);
      case Code::dot: return dot(reg, made);
      case Code::call: return library_call(made);
      case Code::reinterpret: return fmt::format("bitcast {} to {}", typed(x), name_of(made.type));
      case Code::splat:
        line("{}.one = insertelement {} poison, {}, i32 0", name(reg), name_of(made.type), typed(x));
        return shuffle(name(reg) + ".one", made.type, 0, 0);
      case Code::rotate: return shuffle(name(x), made.type, made.value.integer, 1);
      case Code::zip: return zip(made);
      case Code::swap_lanes:
        return picked(typed(x), typed(x), made.type.lanes,
                      [&](int lane) { return lane ^ made.value.integer; });
      case Code::interleave: return interleave(reg, made);
      case Code::spread:
      case Code::pick: return regroup(made);
      case Code::first_lane: return fmt::format("extractelement {}, i32 0", typed(x));
      case Code::any:
        line("{}.bits = bitcast {} to i{}", name(reg), typed(x), type_of(x).lanes);
        return fmt::format("icmp ne i{} {}.bits, 0", type_of(x).lanes, name(reg));
      case Code::offset:
        return fmt::format("getelementptr i{}, {}, {}", 8 * made.value.integer, typed(x),
                           typed(made.operands[1]));
      case Code::prefetch:
        return call({}, "prefetch.p0", {argument(x), number(0), number(4 - made.value.integer), number(1)});
      default: return access(reg, made);
    }
  }

  void loop(Reg reg, const Instruction& made) {
    const std::string id = fmt::format("loop{}", static_cast<int>(reg));
    const std::string before = block_;
    const std::string counter = name(reg);
    const std::string count = name(made.operands[0]);
    const auto trips = static_cast<Trips>(made.value.integer);
    const bool guarded = trips != Trips::at_least_one;
    if (guarded) {
      line("{}.runs = icmp sgt i64 {}, 0", counter, count);
      line("br i1 {0}.runs, label %{1}, label %{1}.done{2}", counter, id,
           trips == Trips::mostly_none ? rarely : "");
    } else {
      line("br label %{}", id);
    }
    label(id);
    line("{0} = phi i64 [0, %{1}], [{0}.next, %{2}.latch]", counter, before, id);
    for (const Carried& value : made.carried) {
      line("{} = phi {} [{}, %{}], [{}, %{}.latch]", name(value.inside), name_of(type_of(value.inside)),
           name(value.initial), before, name(value.next), id);
    }
    print(made.body);
    line("br label %{}.latch", id);
    label(id + ".latch");
    line("{0}.next = add nuw nsw i64 {0}, 1", counter);
    line("{0}.more = icmp ne i64 {0}.next, {1}", counter, count);
    line("br i1 {0}.more, label %{1}, label %{1}.done{2}", counter, id,
         trips == Trips::mostly_none ? rarely : "");
    label(id + ".done");
    for (const Carried& value : made.carried) {
      line("{} = phi {} [{}, %{}.latch]{}", name(value.after), name_of(type_of(value.after)),
           name(value.next), id, guarded ? fmt::format(", [{}, %{}]", name(value.initial), before) : "");
    }
  }

  void branch(Reg reg, const Instruction& made) {
    const std::string id = fmt::format("if{}", static_cast<int>(reg));
    line("br {0}, label %{1}, label %{1}.done{2}", typed(made.operands[0]), id,
         static_cast<Trips>(made.value.integer) == Trips::mostly_none ? rarely : "");
    label(id);
    print(made.body);
    line("br label %{}.done", id);
    label(id + ".done");
  }

  /// A non-temporal store needs an aligned address, so any other gets a plain one.
  void stream(Reg reg, const Instruction& made) {
    const std::string id = fmt::format("stream{}", static_cast<int>(reg));
    const Type data = type_of(made.operands[1]);
    const int bytes = data.lanes * spelling(data.element).bits / 8;
    line("%{}.at = ptrtoint {} to i64", id, typed(made.operands[0]));
    line("%{0}.low = and i64 %{0}.at, {1}", id, bytes - 1);
    line("%{0}.fits = icmp eq i64 %{0}.low, 0", id);
    line("br i1 %{0}.fits, label %{0}, label %{0}.plain", id);
    label(id);
    line("store {}, {}, align {}, !nontemporal !{{i32 1}}", typed(made.operands[1]), typed(made.operands[0]),
         bytes);
    line("br label %{}.done", id);
    label(id + ".plain");
    line("{}", access(reg, made));
    line("br label %{}.done", id);
    label(id + ".done");
    streams_ = true;
  }

  void print(const std::vector<Reg>& body) {
    for (const Reg reg : body) {
      const Instruction& made = function_[reg];
      if (made.code == Code::barrier) line(R"(fence syncscope("singlethread") seq_cst)");
      if (!live_[static_cast<size_t>(reg)] || made.operands.empty()) continue;
      if (made.code == Code::loop) {
        loop(reg, made);
      } else if (made.code == Code::branch) {
        branch(reg, made);
      } else if (made.code == Code::stream) {
        stream(reg, made);
      } else {
        const std::string text = expression(reg, made);
        line("{}{}", made.type.element == Element::none ? "" : name(reg) + " = ", text);
      }
    }
  }

  const LoopFunction& function_;
  const Target& target_;
  std::vector<bool> live_;
  std::string stack_;
  std::string text_;
  std::string block_ = "entry";
  bool streams_ = false;
  std::set<std::string> declarations_;
  std::set<std::string> features_;  // only those in use, so other kernels are the same with and without them
};

}  // namespace

std::string llvm_text(const LoopFunction& function, const Target& target) {
  return Printer(function, target).module();
}

}  // namespace strop
