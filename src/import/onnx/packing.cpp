#include <bit>

#include "import/onnx/call.h"

// Pack and Unpack. Codes are the digits of a group, and groups are a stream of bits, least significant first.

namespace strop::onnx {
namespace {

using namespace ops;

struct Code {
  int64_t radix = 2;
  int64_t digits = 1;  ///< in a group
  int64_t bits = 1;    ///< of a group
  std::vector<Number> powers{};
};

Code code_of(const Call& c) {
  const bool is_binary = c.attribute("bits") != nullptr;
  Code code{is_binary ? int64_t{1} << std::min<int64_t>(c.count("bits"), 9) : c.count("radix"),
            is_binary ? 1 : c.count("group_size")};
  require(code.radix >= 2 && code.radix <= 256, "a code needs from 2 to 256 values");
  int64_t power = 1;
  while (length(code.powers) < code.digits) {
    code.powers.push_back({.integer = power});
    require(!__builtin_mul_overflow(power, code.radix, &power), "a group overflows 64 bits");
  }
  code.bits = static_cast<int64_t>(std::bit_width<uint64_t>(power - 1));
  return code;
}

/// The last axis as rows of `width`, with zeros to fill `count` of them.
Value in_rows(Value x, const Sym& count, int64_t width) {
  Shape after(x.rank());
  after.back() = count * width - x.size(-1);
  Shape shape = x.shape();
  shape.back() = count;
  shape.emplace_back(width);
  return reshape(pad(x, Shape(x.rank()), after, index_value(0)), shape);
}

Value last_two_joined(Value x) {
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  shape.back() = shape.back() * x.size(-1);
  return reshape(x, shape);
}

/// The same stream of bits, as `count` numbers of another width.
Value regrouped(Value numbers, int64_t from, int64_t to, const Sym& count) {
  const Value bits =
      pointwise(Op::shift_right, {unsqueeze(numbers, {-1}), counting(numbers, from)}) & whole(numbers, 1);
  return reduce(Op::add,
                pointwise(Op::shift_left, {in_rows(last_two_joined(bits), count, to), counting(numbers, to)}),
                {-1}, KeepDims::no);
}

Value packed(const Call& c) {
  const Code code = code_of(c);
  const DType word = c.dtype("output_type", DType::uint8);
  const int64_t word_bits = 8L * size_of(word);
  const Value x = move_axis(cast(c.input(0), DType::int64), c.axis(-1), -1);
  const Sym count = ceil_div(x.size(-1), code.digits);
  const Value groups = reduce(
      Op::add, in_rows(x, count, code.digits) * constant(c.graph, DType::int64, {code.digits}, code.powers),
      {-1}, KeepDims::no);
  return move_axis(
      cast(regrouped(groups, code.bits, word_bits, ceil_div(count * code.bits, word_bits)), word), -1,
      c.axis(-1));
}

Value unpacked(const Call& c) {
  const Code code = code_of(c);
  const Sym count = c.flow.read_size(c.input(1));
  const Value words = move_axis(cast(c.input(0), DType::int64), c.axis(-1), -1);
  const Value groups =
      regrouped(words, 8L * size_of(c.input(0).dtype()), code.bits, ceil_div(count, code.digits));
  const Value digits =
      remainder(unsqueeze(groups, {-1}) / constant(c.graph, DType::int64, {code.digits}, code.powers),
                whole(words, code.radix), Rounding::to_zero);
  return move_axis(cast(slice(last_two_joined(digits), -1, 0, count, 1), DType::uint8), -1, c.axis(-1));
}

}  // namespace

void add_packing(Table& t) {
  t["Pack"] = packed;
  t["Unpack"] = unpacked;
}

}  // namespace strop::onnx
