/* Runs an artifact, with no Python:
 *
 *   run_model model.strop                           lists its inputs and outputs
 *   run_model model.strop SECONDS SHAPE FILE ...    runs it for that long
 *
 * Each input has a shape, such as 1x3x224x224, and a file of its bare elements. Output N is written to
 * outputN.bin. */

#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): for clock_gettime */

#include <stdio.h>
#include <stdlib.h>
#include <strop/runtime.h>
#include <time.h>

enum { most_tensors = 64, most_axes = 8, most_calls = 10000 };

static void require(int condition, const char* what, const char* why) {
  if (condition) return;
  fprintf(stderr, "run_model: %s%s\n", what, why);
  exit(1);
}

static void check(StropStatus status) { require(status == STROP_OK, strop_last_error(), ""); }

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static size_t bytes_of(const DLTensor* tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

static void describe(const char* side, const StropPort* port) {
  printf("%s %s: %d bits, [", side, port->name, port->dtype.bits);
  for (int axis = 0; axis < port->ndim; ++axis) {
    if (axis > 0) printf(", ");
    if (port->shape[axis] < 0) {
      printf("%s", port->size_names[axis]);
    } else {
      printf("%lld", (long long)port->shape[axis]);
    }
  }
  printf("]\n");
}

static DLTensor read_input(const StropPort* port, char* sizes, const char* path, int64_t* shape) {
  DLTensor tensor = {NULL, {kDLCPU, 0}, 0, port->dtype, shape, NULL, 0};
  for (; *sizes != '\0' && tensor.ndim < most_axes; sizes += *sizes == 'x')
    shape[tensor.ndim++] = strtoll(sizes, &sizes, 10);
  require(*sizes == '\0', "a shape is like 1x3x224x224", "");
  const size_t bytes = bytes_of(&tensor);
  FILE* file = fopen(path, "rb");
  tensor.data = malloc(bytes + 1);
  require(file != NULL && tensor.data != NULL, "cannot read ", path);
  require(fread(tensor.data, 1, bytes + 1, file) == bytes, path, " has another size than its shape");
  fclose(file);
  return tensor;
}

static void write_output(int number, const DLTensor* tensor) {
  char path[32];
  snprintf(path, sizeof(path), "output%d.bin", number);
  FILE* file = fopen(path, "wb");
  require(file != NULL && fwrite(tensor->data, 1, bytes_of(tensor), file) == bytes_of(tensor) &&
              fclose(file) == 0,
          "cannot write ", path);
}

static void run(StropModel* model, double seconds, int count, char** arguments) {
  static int64_t shapes[most_tensors][most_axes];
  static double times[most_calls];
  DLTensor tensors[most_tensors];
  const DLTensor* inputs[most_tensors];
  DLManagedTensor* outputs[most_tensors];
  const int output_count = strop_output_count(model);
  require(count <= strop_input_count(model), "the model has fewer inputs", "");
  require(count <= most_tensors && output_count <= most_tensors, "this example takes no more than 64 tensors",
          "");
  for (int i = 0; i < count; ++i) {
    tensors[i] = read_input(strop_input(model, i), arguments[2 * i], arguments[2 * i + 1], shapes[i]);
    inputs[i] = &tensors[i];
  }
  int calls = 0;
  for (const double end = milliseconds() + seconds * 1e3;
       calls == 0 || (calls < most_calls && milliseconds() < end); ++calls) {
    const double start = milliseconds();
    check(strop_run(model, inputs, count, outputs, output_count));
    times[calls] = milliseconds() - start;
    for (int i = 0; i < output_count; ++i) {
      if (outputs[i] == NULL) continue;
      if (calls == 0) write_output(i, &outputs[i]->dl_tensor);
      outputs[i]->deleter(outputs[i]);
    }
  }
  qsort(times, (size_t)calls, sizeof(double), ascending);
  printf("a call takes %.4f ms\n", times[calls / 2]);
  for (int i = 0; i < count; ++i) free(tensors[i].data);
}

int main(int count, char** arguments) {
  require(count == 2 || (count > 2 && count % 2 == 1),
          "usage: run_model MODEL.strop [SECONDS SHAPE FILE ...]", "");
  StropModel* model = NULL;
  const double start = milliseconds();
  check(strop_load(arguments[1], 0, &model));
  printf("loaded for %s in %.2f ms\n", strop_target(model), milliseconds() - start);
  for (int i = 0; i < strop_input_count(model); ++i) describe("input", strop_input(model, i));
  for (int i = 0; i < strop_output_count(model); ++i) describe("output", strop_output(model, i));
  if (count > 2) run(model, strtod(arguments[2], NULL), (count - 3) / 2, arguments + 3);
  strop_unload(model);
  return 0;
}
