#include <strop/runtime.h>

#include <thread>

#include "api/dlpack.h"
#include "artifact/package.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

/// y[rows, 3] = -x[rows, 3]
class CApi : public testing::Test {
 protected:
  CApi() {
    Sketch sketch;
    const Compiled compiled = sketch.compile(-sketch.input({sketch.graph.add_size("rows", 1, 100, 2), 3}));
    const Action run{.operands = {0}, .results = {1}, .outputs = {0}};
    const Flow flow{compiled.program->plan(),
                    {0},
                    {Form::tensor},
                    {{0}, {run, {.kind = Action::Kind::yield, .operands = {1}}}},
                    2};
    const Terminal x{.name = "x", .shape = {{-1, 3}}, .size_names = {"rows", ""}};
    Package package;
    package.add_build({{x}, {{"y"}}}, name_of(compiled.target), 1, "");
    package.add_variant({{Expectation()}}, flow, std::array<const Program*, 1>{compiled.program.get()});
    package.save(path);
    EXPECT_EQ(strop_load(path.c_str(), 0, &model), STROP_OK) << strop_last_error();
  }
  ~CApi() override { strop_unload(model); }

  /// Empty after a failure, which must be a bad input.
  std::vector<float> run(const DLTensor* input) const {
    DLManagedTensor unset{{nullptr, {kDLCPU, 0}, 0, {}, nullptr, nullptr, 0}, nullptr, nullptr};
    DLManagedTensor* output = &unset;
    if (const StropStatus status = strop_run(model, &input, 1, &output, 1); status != STROP_OK) {
      EXPECT_EQ(std::pair(status, output == nullptr), std::pair(STROP_INPUT_ERROR, true));
      return {};
    }
    const OwnedTensor owned(output);
    const auto* first = static_cast<const float*>(output->dl_tensor.data);
    return {first, first + output->dl_tensor.shape[0] * output->dl_tensor.strides[0]};
  }

  std::string path = fresh_folder() + "/model.strop";
  StropModel* model = nullptr;
  std::array<float, 7> values{1, 2, 3, 4, 5, 6, 7};
  std::array<int64_t, 2> shape{2, 3};
  DLTensor x{values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 0};
};

TEST_F(CApi, DescribesItsInputsAndOutputs) {
  const StropPort& input = *strop_input(model, 0);
  EXPECT_EQ(std::tuple(strop_input_count(model), input.ndim, input.shape[0], input.shape[1]),
            std::tuple(1, 2, -1, 3));
  EXPECT_STREQ(input.size_names[0], "rows");
  EXPECT_EQ(strop_output(model, 0)->ndim, -1);
  EXPECT_EQ(strop_input(model, 1), nullptr);
  EXPECT_EQ(strop_output(model, -1), nullptr);
}

/// The model adds x[4] to half of a buffer that starts as ones, and gives twice that.
TEST(CApiState, EachSessionKeepsItsOwnUntilItIsReset) {
  const std::string path = std::string(STROP_STORED_FOLDER) + "/artifact2.strop";
  std::array<float, 4> values{3, 3, 3, 3};
  int64_t size = 4;
  const DLTensor x{values.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 0};
  const auto next = [input = &x](StropModel* session) {
    DLManagedTensor* y = nullptr;
    EXPECT_EQ(strop_run(session, &input, 1, &y, 1), STROP_OK) << strop_last_error();
    const OwnedTensor owned(y);
    return y != nullptr ? *static_cast<const float*>(y->dl_tensor.data) : 0;
  };
  StropModel* first = nullptr;
  StropModel* second = nullptr;
  ASSERT_EQ(strop_load(path.c_str(), 0, &first), STROP_OK) << strop_last_error();
  EXPECT_EQ(next(first), 7);
  ASSERT_EQ(strop_new_session(first, &second), STROP_OK);
  EXPECT_THAT((std::array{next(first), next(second)}), testing::ElementsAre(9.5, 7));
  strop_unload(first);
  EXPECT_EQ(next(second), 9.5);
  strop_reset(second);
  EXPECT_EQ(next(second), 7);
  strop_unload(second);
}

TEST_F(CApi, TakesAnyStridesAndOffset) {
  EXPECT_THAT(run(&x), testing::ElementsAre(-1, -2, -3, -4, -5, -6));
  std::array<int64_t, 2> strides{1, 2};
  x.strides = strides.data();
  x.byte_offset = sizeof(float);
  EXPECT_THAT(run(&x), testing::ElementsAre(-2, -4, -6, -3, -5, -7));
  strides = {-1, 0};
  EXPECT_THAT(run(&x), testing::ElementsAre(-2, -2, -2, -1, -1, -1));
}

TEST_F(CApi, NamesWhatIsWrongWithATensor) {
  std::array<int64_t, 2> wide{1, 4};
  std::array<int64_t, 2> negative{-1, 3};
  for (const auto& [spoil, cause] : std::vector<std::pair<std::function<void(DLTensor&)>, const char*>>{
           {[](DLTensor& t) { t.dtype.code = kDLInt; },
            "input 'x' has type int32, but the model takes float32"},
           {[](DLTensor& t) { t.dtype.lanes = 4; }, "input 'x': its type {2, 32, 4}"},
           {[](DLTensor& t) { t.device.device_type = kDLCUDA; }, "not on the CPU"},
           {[](DLTensor& t) { t.data = nullptr; }, "no data"},
           {[](DLTensor& t) { t.shape = nullptr; }, "no shape"},
           {[&](DLTensor& t) { t.shape = negative.data(); }, "negative"},
           {[&](DLTensor& t) { t.shape = wide.data(); },
            "has shape [1, 4], but the model takes [rows, 3]"}}) {
    DLTensor spoilt = x;
    spoil(spoilt);
    EXPECT_THAT(run(&spoilt), testing::IsEmpty());
    EXPECT_THAT(strop_last_error(), testing::HasSubstr(cause));
  }
  EXPECT_THAT(run(nullptr), testing::IsEmpty());
  EXPECT_STREQ(strop_last_error(), "input 'x' is missing");
  EXPECT_EQ(strop_run(model, nullptr, 0, nullptr, 1), STROP_INPUT_ERROR);
}

TEST_F(CApi, EachThreadHasItsOwnLastError) {
  StropModel* other = model;
  EXPECT_EQ(strop_load((path + "x").c_str(), 0, &other), STROP_ERROR);
  EXPECT_EQ(other, nullptr);
  std::thread([&] { run(nullptr); }).join();
  EXPECT_THAT(strop_last_error(), testing::HasSubstr("model.stropx: cannot read it"));
}

}  // namespace
}  // namespace strop::test
