#include <gtest/gtest.h>

#include <numeric>

#include "kernel/algorithms.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

using namespace ops;

/// The points that a stage visits within its loops from `depth` on, where the outer axes have these values.
int64_t points_of(const Stage& stage, size_t depth, Substitution place) {
  if (depth == stage.loops.size())
    return substitute(product(extents_of(stage.axes)) * terms_of(stage), place).constant();
  const int64_t steps = substitute(stage.loops[depth].extent, place).constant();
  place.emplace_back(stage.loops[depth], 0);
  int64_t points = 0;
  for (int64_t step = 0; step < steps; ++step) {
    place.back().second = step;
    points += points_of(stage, depth + 1, place);
  }
  return points;
}

double work_of(const Kernel& kernel, int64_t item) {
  const Substitution place = pair_up(kernel.parallel, unflatten(item, extents_of(kernel.parallel)));
  int64_t work = 0;
  for (const Stage& stage : kernel.stages) work += points_of(stage, 0, place);
  return static_cast<double>(work);
}

/// The share of their time that the threads work, if each takes the next work item when it is free.
double balance_of(const Kernel& kernel, int threads) {
  std::vector<double> ends(threads);
  for (int64_t item = 0; item < product(extents_of(kernel.parallel)).constant(); ++item)
    *std::ranges::min_element(ends) += work_of(kernel, item);
  return std::reduce(ends.begin(), ends.end()) / threads / std::ranges::max(ends);
}

Value channels_last(Sketch& s, int64_t channels, int64_t side) {
  return permute(s.input({1, side, side, channels}), {0, 3, 1, 2});
}

Value convolve(Sketch& s, Value x, int64_t channels, int64_t side, int64_t stride, int64_t groups = 1) {
  return convolution(x, s.weight({channels, x.size(1) / groups, side, side}), {},
                     {{}, {stride, stride}, {1, 1}, {side / 2, side / 2}, {side / 2, side / 2}}, groups);
}

const std::map<std::string, std::function<Value(Sketch&)>> layers{
    {"matmul", [](Sketch& s) { return matmul(s.input({128, 768}), s.weight({768, 768})); }},
    {"odd matmul", [](Sketch& s) { return matmul(s.input({197, 768}), s.weight({768, 2304})); }},
    {"one row", [](Sketch& s) { return matmul(s.input({1, 1024}), s.weight({1024, 4096})); }},
    {"stem", [](Sketch& s) { return convolve(s, s.input({1, 3, 224, 224}), 64, 7, 2); }},
    {"wide 3x3", [](Sketch& s) { return convolve(s, channels_last(s, 64, 56), 64, 3, 1); }},
    {"middle 3x3", [](Sketch& s) { return convolve(s, channels_last(s, 256, 14), 256, 3, 1); }},
    {"deep 3x3", [](Sketch& s) { return convolve(s, channels_last(s, 512, 7), 512, 3, 1); }},
    {"1x1", [](Sketch& s) { return convolve(s, channels_last(s, 1024, 14), 256, 1, 1); }},
    {"depthwise", [](Sketch& s) { return convolve(s, channels_last(s, 96, 56), 96, 7, 1, 96); }},
    {"attention",
     [](Sketch& s) {
       const Value x = s.input({1, 12, 128, 64});
       return attention(x, x, x, {});
     }},
    {"softmax", [](Sketch& s) { return softmax(s.input({1000, 1000}), -1, MaskedRow::nan); }},
    {"map", [](Sketch& s) { return s.input({3, 700, 1001}) + s.input({1001}); }},
    {"total", [](Sketch& s) { return mean(s.input({2048, 2048}), {0, 1}, KeepDims::no); }},
    {"column sums", [](Sketch& s) { return mean(s.input({8192, 512}), {0}, KeepDims::no); }},
};

class ManyThreads : public testing::TestWithParam<int> {};

TEST_P(ManyThreads, ShareTheMainKernelOfALayerEvenly) {
  // With narrower vectors, the cheapest split of 196 Winograd tiles leaves a quarter of 64 threads idle.
  const double least_balance = make_target("native", 1).lanes == 16 ? 0.8 : 0.75;
  for (const auto& [name, layer] : layers) {
    Sketch s;
    const Compiled compiled = s.compile(layer(s), {.threads = GetParam()});
    std::pair<double, double> main;  // work, balance
    for (int i = 0; i < length(compiled.groups); ++i) {
      for (const Kernel& kernel :
           implement(compiled.groups[i], compiled.choices[i].schedule, compiled.target).kernels) {
        const double work =
            work_of(kernel, 0) * static_cast<double>(product(extents_of(kernel.parallel)).constant());
        if (!kernel.prepares) main = std::max(main, {work, balance_of(kernel, GetParam())});
      }
    }
    EXPECT_GE(main.second, least_balance) << name << ": " << to_string(compiled.choices.back());
  }
}

TEST_P(ManyThreads, GiveTheRightResultOnFewCores) {
  Sketch s;
  const Value image = s.convolve_3x3(convolve(s, s.input({1, 3, 46, 50}), 32, 5, 2), 32);
  const Value tokens = reshape(convolve(s, image, 32, 3, 1, 32), {1, 2, 16 * 5, 23 * 5});
  const Value mixed = attention(tokens, tokens, tokens, {.scale = 1e-3});
  const Value centred = mixed - mean(mixed, {0, 1, 2, 3}, KeepDims::yes);
  EXPECT_TRUE(s.is_right(s.compile(matmul(centred, s.weight({23 * 5, 70})), {.threads = GetParam()})));
}

INSTANTIATE_TEST_SUITE_P(Counts, ManyThreads, testing::Values(8, 32, 64));

}  // namespace
}  // namespace strop::test
