#include <dlfcn.h>

#include "codegen/generator.h"
#include "cuda/stand_in.h"
#include "device/choice.h"
#include "device/cuda_driver.h"
#include "driver/explain.h"
#include "schedule/gpu.h"
#include "support/random_graph.h"
#include "support/sketch.h"

namespace strop::test {
namespace {

using namespace ops;

Value in_half(Value x, DType half) { return widen(cast(x, half)); }

Value half_input(Sketch& s, const Shape& shape, DType half, std::vector<int> order = {}) {
  if (order.empty()) order = first_integers(length(shape));
  return widen({&s.graph, s.graph.add_input("x", half, shape, order)});
}

TEST(TensorCores, MultiplyUnderRandomSchedules) {
  const int first = setting("STROP_TEST_SEED", 0);
  for (int seed = first; seed < first + setting("STROP_TEST_GRAPHS", 18); ++seed) {
    Random random(seed);
    const DType half = std::array{DType::float16, DType::bfloat16, DType::float32}.at(seed % 3);
    const int kind = seed / 3 % 6;
    Sketch s;
    const Sym rows = s.graph.add_size("rows", 1, 100, 40);
    const Sym depth = random.pick<int>({7, 16, 72});
    const Sym columns = random.pick<int>({5, 32, 44});
    const auto data = [&](const Shape& shape) { return half_input(s, shape, half); };
    Value result = relu(matmul(data({rows, depth}), kind % 2 == 0 ? in_half(s.weight({depth, columns}), half)
                                                                  : data({depth, columns})));
    if (kind == 5) result = attention(data({2, rows, 16}), data({2, 21, 16}), data({2, 21, 8}), {});
    if (kind == 4) {
      result = convolution(half_input(s, {1, 8, rows, 5}, half, {0, 2, 3, 1}),
                           in_half(s.weight({columns, 8, 3, 3}), half), std::nullopt,
                           {{}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1);
    }
    const auto choose = [&](const Fused& model, const Task& task) {
      Space space(task.work, setting_for(model.groups[task.groups[0]], model.setting), Breadth::wide);
      const Field tensor_cores = field<&GpuTile::tensor_cores>;
      space.fix(tensor_cores, value_of(tensor_cores, task.choice.schedule));
      return Choice{space.sample(random.engine)};
    };
    const Compiled compiled = s.compile(result, {.target = "cuda", .choose = choose});
    EXPECT_THAT(source_of(compiled, "cuda"), testing::HasSubstr("mma.sync")) << seed;
    for (const int64_t size : {1, 37}) EXPECT_TRUE(s.is_right(compiled, {size})) << seed << " " << size;
  }
}

TEST(GpuSchedules, StayWithinTheDevicesLimits) {
  Sketch s;
  const Compiled compiled =
      s.compile(matmul(s.input({512, 512}), s.input({512, 512})), {.target = "cuda:sm_100"});
  const Workload work = workload_of(compiled.groups[0]);
  Setting small{compiled.target};
  small.target.gpu = Gpu{.architecture = 80, .block_threads = 64, .shared_bytes = 8 << 10};
  for (const Schedule& schedule : Space(work, small, Breadth::wide).all())
    EXPECT_TRUE(applies(schedule, work, small)) << to_string(schedule);
  const Schedule large{GpuDirectSchedule{{.thread_rows = 8,
                                          .thread_vectors = 2,
                                          .threads_down = 16,
                                          .threads_across = 16,
                                          .threads_deep = 1,
                                          .depth_block = 16,
                                          .buffers = 1}}};
  EXPECT_TRUE(applies(large, work, {compiled.target}));
  EXPECT_FALSE(applies(large, work, small));
  EXPECT_THAT([&] { generate(compiled.groups[0], large, small.target, Preparing::here); },
              fails_with("the device allows 64 and 8192"));
}

/// A lookup and a layer, for a caller whose tensors are on the device.
class OnTheDevice : public testing::Test {
 protected:
  void SetUp() override {
    if (has_real_gpu()) GTEST_SKIP() << "it counts the stand-in's calls";
    state = static_cast<stand_in::State*>(symbol("stand_in_state"));
    const Value id{&sketch.graph, sketch.graph.add_input("id", DType::int64, {}, {})};
    const Value x = sketch.input({8, 16});
    compiled = sketch.compile(matmul(x, sketch.weight({16, 16})) + take(x, 0, {id}, Negative::is_error),
                              {.target = "cuda:1"});
    device = &device_named("cuda:1");
    memory = device->allocate(3 * part);
    Random random(0);
    for (const Number value : (given = random_array(random, DType::float32, {8, 16})).values)
      values.push_back(static_cast<float>(value.real));
  }

  /// With x at this offset.
  void queue(int64_t id, int64_t offset = 0) {
    const std::array<int64_t, 2> shape{8, 16};
    const std::array inputs{TensorView{&id, DType::int64, {}},
                            TensorView{memory.get() + offset, DType::float32, shape}};
    compiled.program->run_on_device(
        inputs, [&](int, std::span<const int64_t>) { return memory.get() + part; },
        {stream, [&](int64_t) { return memory.get() + 2 * part; }, {true, false}});
  }

  static void* symbol(const char* name) { return dlsym(dlopen(cuda_stand_in().c_str(), RTLD_NOW), name); }

  /// As PyTorch captures a graph, in the mode that forbids most. Then it launches that.
  void capture_and_replay(const std::function<void()>& work) {
    const cuda::Driver& driver = cuda::Driver::get();
    const auto check = [&](cuda::Status status) { driver.check(status, "capture"); };
    void* context = nullptr;
    void* graph = nullptr;
    void* executable = nullptr;
    check(driver.retain_primary_context(&context, 1));
    check(driver.push_context(context));
    check(driver.create_stream(&stream, cuda::non_blocking));
    check(driver.begin_capture(stream, 0));
    work();
    check(driver.end_capture(std::exchange(stream, nullptr), &graph));
    check(driver.instantiate_graph(&executable, graph, 0));
    check(driver.launch_graph(executable, nullptr));
    check(driver.destroy_graph(graph));
    check(driver.destroy_executable(executable));
    check(driver.pop_context(&context));
  }

  void upload(int64_t offset = 0) {
    device->upload(memory.get() + offset, values.data(), std::ssize(values) * 4, nullptr);
  }

  testing::AssertionResult has_result_for(int64_t id) {
    std::vector<float> result(values.size());
    device->download(result.data(), memory.get() + part, std::ssize(result) * 4, nullptr);
    device->wait(nullptr);
    Array got = floats({result.begin(), result.end()});
    got.shape = given.shape;
    return agree(
        {got}, interpret(sketch.graph, {{DType::int64, {}, {{.integer = id}}}, given}, sketch.weights), 1e-5);
  }

  static constexpr int64_t part = 1 << 16;
  stand_in::State* state = nullptr;
  Stream stream = nullptr;
  Sketch sketch;
  Compiled compiled;
  Device* device = nullptr;
  DeviceMemory memory;
  Array given;
  std::vector<float> values;
};

TEST_F(OnTheDevice, CallsDoNotWaitAndReplayAsAGraph) {
  upload();
  queue(1);
  const stand_in::State before = *state;
  for (const int64_t id : {2, 3, 4}) queue(id);
  EXPECT_EQ(state->waits, before.waits);
  EXPECT_EQ(state->launches, before.launches);
  EXPECT_EQ(state->graph_launches, before.graph_launches + 3);
  EXPECT_TRUE(has_result_for(4));
}

TEST_F(OnTheDevice, AnInputMayStartAnywhere) {
  upload(4);
  queue(5, 4);
  EXPECT_TRUE(has_result_for(5));
}

TEST_F(OnTheDevice, ABadIndexIsTheErrorOfTheNextCall) {
  upload();
  queue(8);
  device->wait(nullptr);
  EXPECT_THAT([&] { queue(0); },
              fails_with<InputError>("in an earlier call on the device: index out of range"));
  queue(7);
  EXPECT_TRUE(has_result_for(7));
}

TEST_F(OnTheDevice, AProgramGivesItsMemoryBack) {
  device->free_unused();
  const int64_t before = state->allocated_bytes;
  queue(0);
  EXPECT_GT(state->allocated_bytes, before);
  compiled = {};
  device->free_unused();
  EXPECT_EQ(state->allocated_bytes, before);
}

TEST_F(OnTheDevice, NothingDisturbsACallersCapture) {
  upload();
  queue(8);  // whose fault must wait for a call that is not captured
  device->wait(nullptr);
  DeviceMemory dropped = device->allocate(part);
  const int64_t before = state->allocated_bytes;
  capture_and_replay([&] {
    dropped = nullptr;
    for (int64_t call = 0; call < 24; ++call) queue(3, 16 * (11 - call / 2));
  });
  EXPECT_TRUE(has_result_for(3));
  EXPECT_THAT([&] { queue(0); }, fails_with<InputError>("index out of range"));
  EXPECT_EQ(state->allocated_bytes, before - part);
}

TEST_F(OnTheDevice, AFirstCallRefusesToBeCaptured) {
  capture_and_replay([&] { EXPECT_THAT([&] { queue(0); }, fails_with("call it once before the capture")); });
}

TEST_F(OnTheDevice, KernelsAreLaunchedDirectlyIfRecordingFails) {
  upload();
  state->refuses_graphs = 1;
  for (const int64_t id : {1, 2, 3}) queue(id);
  state->refuses_graphs = 0;
  EXPECT_TRUE(has_result_for(3));
}

class OnAGpu : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, OnAGpu, testing::Values("opencl", "cuda"),
                         [](const auto& info) { return info.param; });

TEST_P(OnAGpu, ABadIndexIsAnErrorAtOnceForTheHostsTensors) {
  Sketch s;
  const Value ids{&s.graph, s.graph.add_input("ids", DType::int64, {2}, {0})};
  const Compiled compiled =
      s.compile(take(s.weight({3, 4}), 0, {ids}, Negative::is_error), {.target = GetParam()});
  EXPECT_THAT([&] { run(*compiled.program, {integers({0, 3})}); },
              fails_with<InputError>("index out of range"));
  EXPECT_TRUE(s.is_right(compiled));
}

TEST_P(OnAGpu, AWindowAndALayerOverAFlattenedImage) {
  Sketch s;
  const Value image = half_input(s, {1, 8, 5, 7}, DType::float32, {0, 2, 3, 1});
  const Value filtered =
      convolution(image, s.weight({8, 1, 3, 3}), std::nullopt, {{}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 8);
  const Compiled compiled =
      s.compile(matmul(reshape(filtered, {1, 280}), s.weight({280, 64})), {.target = GetParam()});
  EXPECT_THAT(source_of(compiled, "kernels"), testing::HasSubstr("shared float32[280]"));
  EXPECT_TRUE(s.is_right(compiled));
}

TEST_P(OnAGpu, RunningOutOfMemoryIsNamedAndLosesNothing) {
  Sketch s;
  const Sym n = s.graph.add_size("n", 1, largest_size, 4);
  const Value x = s.input({n});
  const Value sums = scan(Op::add, unsqueeze(x, {0}) * unsqueeze(x, {1}), 1);
  const Compiled compiled = s.compile(reduce(Op::add, sums, {0}, KeepDims::no), {.target = GetParam()});
  EXPECT_THAT([&] { run(*compiled.program, {floats(std::vector<double>(1 << 20))}); },
              fails_with<OutOfMemory>("out of device memory"));
  EXPECT_TRUE(s.is_right(compiled, {5}));
}

TEST_P(OnAGpu, AnUnknownDeviceIsNamedWithThoseThatThereAre) {
  const std::string name = GetParam();
  EXPECT_THAT([&] { target_of({.target = name + ":99"}); },
              fails_with(fmt::format("there is no device {0}:99, but only {0}:0 (", name)));
  EXPECT_THAT([&] { target_of({.target = name + ":x"}); }, fails_with<InputError>("a GPU is cuda, cuda:1"));
}

}  // namespace
}  // namespace strop::test
