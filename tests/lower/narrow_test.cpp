// Contractions of narrow types, on every multiplier. What this processor lacks is emulated.

#include <set>

#include "base/text.h"
#include "driver/explain.h"
#include "ops/ops.h"
#include "support/random_graph.h"

namespace strop::test {
namespace {

using namespace ops;

std::vector<std::string> every_target() {
  std::vector<std::string> names;
  for (const std::string name : {"x86-64", "x86-64-v3", "x86-64-v3+vnni", "x86-64-v4", "x86-64-v4+vnni+bf16"})
    names.push_back(runs_here(make_target(name, 1)) ? name : "emulated-" + name);
  names.insert(names.end(), {"aarch64", "aarch64+dotprod", "emulated-aarch64+dotprod"});
  return names;
}

/// One layer of random sizes, whose factors the test makes.
struct Layer {
  explicit Layer(uint64_t seed) : random(seed) {}

  Value input(DType dtype, const Shape& shape) {
    std::vector<int> order = first_integers(length(shape));
    if (shape.size() == 4 && !random.one_in(4)) order = {0, 2, 3, 1};
    return {&graph, graph.add_input("x", dtype, shape, order)};
  }
  Value weight(DType dtype, const Shape& shape) { return {&graph, graph.add_weight("w", dtype, shape)}; }
  Value either(DType dtype, const Shape& shape) {
    return random.one_in(5) || uses_sizes(shape) ? input(dtype, shape) : weight(dtype, shape);
  }
  DType byte() { return random.one_in(2) ? DType::uint8 : DType::int8; }
  Sym rows() {
    return random.one_in(3) ? graph.add_size("rows", 1, 100, random.between(2, 20))
                            : Sym(random.between(1, 20));
  }

  /// Known to the compiler or not, and one for all or in this shape.
  Value zero_point(DType dtype, const Shape& shape) {
    const auto [least, most] = bounds_of(dtype);
    if (random.one_in(3)) return either(dtype, random.one_in(2) ? shape : Shape());
    return full(
        graph, {},
        literal(dtype, Number{.integer = random.pick<int64_t>({0, least, most, 3, (least + most + 1) / 2})}));
  }

  /// `factor` gets a shape, whether it is the weights', and the shape of parameters for each of its channels.
  Value product(const std::function<Value(const Shape&, bool, const Shape&)>& factor) {
    const Sym outputs = random.pick<int>({1, 5, 16, 24, 35});
    const Sym depth = random.pick(depths);
    if (random.one_in(3)) {
      const Sym count = rows();
      const Value x = factor({count, depth}, false, {count, 1});
      return matmul(x, factor({depth, outputs}, true, {outputs}));
    }
    const int groups = random.pick<int>({1, 1, 1, 2, 9});
    const Sym each = groups == 9 ? 1 : outputs;
    const Sym channels = groups == 9 ? 1 : depth;
    const Sym side = random.pick<int>({1, 2, 3, 3, 3});
    const Sym stride = random.pick<int>({1, 1, 1, 2});
    const Sym pad = random.between(0, 2);
    const Value x = factor(
        {random.between(1, 2), channels * groups, random.between(3, 6), random.between(3, 7)}, false, {});
    const Value filter = factor({each * groups, channels, side, side}, true, {each * groups, 1, 1, 1});
    return convolution(x, filter, std::nullopt, {{}, {stride, stride}, {1, 1}, {pad, pad}, {pad, 1}}, groups);
  }

  /// Integers are mostly at the ends of their range, where sums of pairs would saturate.
  std::vector<Array> arrays(NodeKind kind, const std::vector<int64_t>& sizes) {
    std::vector<Array> all = random_arrays(random, graph, kind, sizes);
    for (Array& array : all) {
      const auto [least, most] = bounds_of(array.dtype);
      for (Number& value : is_float(array.dtype) ? std::span<Number>() : array.values)
        value.integer = random.pick<int64_t>({least, most, most, least + random.between(0, 255)});
    }
    return all;
  }

  /// Notes each instruction and algorithm in `seen`.
  void check(Value result, double tolerance, std::set<std::string>& seen) {
    graph.outputs = {{"y", result.id, {}}};
    const std::vector<Array> weights = arrays(NodeKind::weight, {});
    for (const std::string& target : every_target()) {
      CompileOptions options{.target = target,
                             .threads = 2,
                             .opt_level = random.pick<int>({0, 1, 3, 3, 3, 3}),
                             .lowering = {precision}};
      options.choose = [&](const Fused& model, const Task& task) {
        return random_choice(random, model, task);
      };
      const Compiled compiled = compile_with(graph, weights, options);
      const std::string kernels = source_of(compiled, "kernels");
      for (const char* word :
           {"vpmaddwd", "vpmaddubsw", "vpdpbusd", "vdpbf16ps", "sdot", "winograd", "fixed_point"}) {
        if (kernels.find(word) != std::string::npos) seen.insert(word);
      }
      const std::vector<int64_t> sizes(graph.sizes.size(), random.pick<int64_t>({1, 1, 2, 13}));
      const std::vector<Array> inputs = arrays(NodeKind::input, sizes);
      const std::vector<Array> expected = interpret(graph, inputs, weights);
      for (const auto& got : run_in_each_way(*compiled.program, weights, inputs)) {
        ASSERT_TRUE(agree(got, expected, tolerance))
            << target << "\n"
            << source_of(compiled, "graph") << kernels.substr(0, 4000);
      }
    }
  }

  Random random;
  Graph graph;
  Precision precision = Precision::own;
  std::vector<int> depths{1, 2, 3, 7, 8, 12, 32, 34, 64};
};

/// STROP_TEST_SEED and STROP_TEST_GRAPHS make it a longer soak, or repeat one failure.
std::set<std::string> check_layers(int count, double tolerance, const std::function<Value(Layer&)>& make) {
  std::set<std::string> seen;
  const int first = setting("STROP_TEST_SEED", 0);
  for (int seed = first; seed < first + setting("STROP_TEST_GRAPHS", count); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Layer layer(seed);
    EXPECT_NO_THROW(layer.check(make(layer), tolerance, seen));
  }
  return seen;
}

TEST(NarrowProducts, OfIntegersAreExact) {
  const auto seen = check_layers(30, 0, [](Layer& layer) {
    return layer.product([&](const Shape& shape, bool is_weight, const Shape& channels) {
      const DType dtype = layer.byte();
      const Value codes = is_weight ? layer.either(dtype, shape) : layer.input(dtype, shape);
      return widen(centred(codes, layer.zero_point(dtype, channels)));
    });
  });
  EXPECT_THAT(seen, testing::IsSupersetOf({"vpmaddwd", "vpdpbusd", "sdot"}));
}

/// The larger counts of channels lie on both sides of what the transformed sums can hold.
TEST(NarrowProducts, OfIntegersAreExactUnderWinograd) {
  const auto seen = check_layers(8, 0, [](Layer& layer) {
    const Sym channels = layer.random.pick<int>({2, 6, 16, 34, 1826, 1830});
    const auto factor = [&](Value codes) { return widen(centred(codes, number_like(codes, 0))); };
    const Value x = layer.input(DType::uint8,
                                {1, channels, layer.random.between(1, 3), channels.constant() > 99 ? 2 : 7});
    const Value filter = layer.weight(DType::int8, {channels.constant() > 99 ? 2 : 19, channels, 3, 3});
    return convolution(factor(x), factor(filter), std::nullopt, {{}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1);
  });
  EXPECT_THAT(seen, testing::Contains("winograd"));
}

/// Scales are powers of two and sums are short, so that float32 rounds nothing and every code must be right.
TEST(NarrowProducts, AreRequantizedExactly) {
  const auto seen = check_layers(30, 0, [](Layer& layer) {
    const Value sums = layer.product([&](const Shape& shape, bool is_weight, const Shape& channels) {
      const DType dtype = layer.byte();
      const Value codes = is_weight ? layer.weight(dtype, shape) : layer.input(dtype, shape);
      return dequantize(
          codes, {full(layer.graph, {}, literal(DType::float32, 0.25)), layer.zero_point(dtype, channels)});
    });
    const Quantization how{number_like(sums, 128), layer.zero_point(layer.byte(), {})};
    const Value codes = quantize(sums + 32, how);
    return layer.random.one_in(2) ? codes : quantize(dequantize(codes, how) * 0.5, how);
  });
  EXPECT_THAT(seen, testing::IsSupersetOf({"vpmaddwd", "vpdpbusd", "sdot"}));
}

TEST(NarrowProducts, OfHalfTypesSumInFloat32) {
  const auto seen = check_layers(25, 1e-4, [](Layer& layer) {
    return layer.product([&](const Shape& shape, bool is_weight, const Shape&) {
      const auto dtype = layer.random.pick<DType>(
          {DType::bfloat16, DType::bfloat16, DType::bfloat16, DType::float16, DType::float32});
      return widen(is_weight ? layer.either(dtype, shape) : layer.input(dtype, shape));
    });
  });
  EXPECT_THAT(seen, testing::Contains("vdpbf16ps"));
}

TEST(NarrowProducts, TakeFloatsWithQuantizedWeights) {
  const auto seen = check_layers(25, 1e-4, [](Layer& layer) {
    Random& random = layer.random;
    const int64_t depth = random.pick<int>({24, 32, 48, 64, 192});
    const int64_t outputs = random.pick<int>({5, 16, 40});
    const int64_t block = random.pick<int>({0, 8, 16, 32, 128});
    const DType dtype = layer.byte();
    const Value codes =
        random.one_in(3) ? layer.weight(dtype, {outputs, depth})
                         : unpack_fields(layer.weight(DType::uint8, {outputs, depth / 2}), 4, depth, dtype);
    const Shape shape = block == 0 ? Shape{outputs} : Shape{outputs, ceil_div(depth, block)};
    const auto spread = [&](Value x) { return spread_along(x, codes, block == 0 ? 0 : 1, block); };
    const Value scales = layer.weight(random.one_in(2) ? DType::float16 : DType::float32, shape);
    const Value weights = dequantize(codes, {spread(scales), spread(layer.zero_point(dtype, shape))});
    return linear(layer.input(DType::float32, {layer.rows(), depth}), weights, std::nullopt);
  });
  EXPECT_THAT(seen, testing::Contains("fixed_point"));
}

TEST(NarrowProducts, OfSevenBitWeightsNeverSaturate) {
  const auto seen = check_layers(10, 0, [](Layer& layer) {
    return layer.product([&](const Shape& shape, bool is_weight, const Shape& channels) {
      if (!is_weight)
        return widen(centred(layer.input(DType::uint8, shape), layer.zero_point(DType::uint8, channels)));
      return elementwise("halve", {layer.weight(DType::int8, shape)}, [](const Elements& e) {
        return apply(Op::shift_right, {widen(e[0]), whole_number(1)});
      });
    });
  });
  EXPECT_THAT(seen, testing::Contains("vpmaddubsw"));
}

TEST(NarrowProducts, TakeFloatsAsBlocksOfInt16) {
  const auto seen = check_layers(20, 2e-3, [](Layer& layer) {
    layer.precision = Precision::int16;
    layer.depths = {32, 33, 50, 64, 258};
    const auto floats = [&](const Shape& shape, bool is_weight, const Shape& /*channels*/) {
      return is_weight ? layer.weight(DType::float32, shape) : layer.input(DType::float32, shape);
    };
    if (!layer.random.one_in(4)) return layer.product(floats);
    const Shape shape{2, layer.rows(), layer.random.pick<int>({32, 41})};
    const auto input = [&] { return layer.input(DType::float32, shape); };
    return matmul(softmax(matmul(input(), permute(input(), {0, 2, 1})), -1, MaskedRow::nan), input());
  });
  EXPECT_THAT(seen, testing::IsSupersetOf({"fixed_point", "winograd", "vpmaddwd"}));
}

struct Instructions {
  const char* target;
  DType dtype;
  const char* multiplies;
};

/// These need not run, so the real instructions are checked on any processor.
TEST(NarrowProducts, KeepTheirSumsInRegisters) {
  for (const auto& [name, dtype, multiplies] :
       std::vector<Instructions>{{"x86-64-v3", DType::int8, "vpmaddwd"},
                                 {"alderlake", DType::int8, "vpdpbusd"},
                                 {"x86-64-v4", DType::int8, "vpmaddwd"},
                                 {"cascadelake", DType::int8, "vpdpbusd"},
                                 {"znver4", DType::bfloat16, "vdpbf16ps"},
                                 {"aarch64", DType::float32, "fmla"},
                                 {"aarch64", DType::int8, "smull"},
                                 {"aarch64+dotprod", DType::int8, "sdot"}}) {
    Layer layer(0);
    const auto real = [&](Value x) {
      return is_float(x.dtype()) ? widen(x) : widen(centred(x, number_like(x, 0)));
    };
    const Value sums = matmul(real(layer.input(dtype, {96, 512})), real(layer.weight(dtype, {512, 192})));
    layer.graph.outputs = {{"y", sums.id, {}}};
    const Compiled compiled = compile_with(layer.graph, layer.arrays(NodeKind::weight, {}), {.target = name});
    const std::string code = source_of(compiled, length(compiled.groups) - 1, "asm");
    const size_t first = code.find(multiplies);
    ASSERT_NE(first, std::string::npos) << name;
    const std::string loop =
        code.substr(first, code.find(compiled.target.is_arm() ? "\tb." : "\tj", first) - first);
    EXPECT_THAT(loop, testing::Not(testing::AnyOf(spills(), testing::HasSubstr("vpmaddubsw")))) << name;
  }
}

}  // namespace
}  // namespace strop::test
