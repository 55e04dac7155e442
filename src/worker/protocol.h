#pragma once

#include "artifact/contents.h"
#include "base/target.h"
#include "runtime/timeline.h"
#include "worker/job.h"
#include "worker/peaks.h"

// What strop and strop-worker say to each other. The worker begins with its greeting and a Hello, and then
// gives a Reply to each Request. A message is its length in eight bytes, and then what `wire.h` makes of it.
// Both sides must be of one version, so all but the greeting may change.

namespace strop::worker {

constexpr std::string_view greeting_start = "strop-worker ";

/// One line with strop's version and the protocol's.
std::string greeting();

struct Hello {
  Host host;
  bool compiles = false;  ///< it has the code generator
};

struct Tensor {
  DType dtype = DType::float32;
  std::vector<int64_t> shape;
  std::string bytes;
};

/// An input or an output.
struct Item {
  Form form = Form::nothing;
  std::vector<Tensor> tensors{};
};

/// A piece of a block of bytes, which the worker keeps until it is dropped.
struct Upload {
  int64_t block = 0;
  int64_t total = 0;
  int64_t offset = 0;
  std::string bytes{};
};

/// Makes a model of a block. Without a plan, the block is an artifact.
struct Install {
  int64_t model = 0;
  int64_t block = 0;
  int threads = 0;  ///< of an artifact
  std::optional<StoredPlan> plan{};
  /// Where each of the plan's weights lies in the block. Without them, it holds the prepared ones.
  std::optional<std::vector<int64_t>> weights{};
  std::string device{};  ///< of the plan, which an artifact would not keep
};

/// Runs an installed model.
struct Call {
  int64_t model = 0;
  std::optional<std::vector<Item>> inputs{};  ///< absent for those of its last call
  bool gives_outputs = false;
  bool gives_timeline = false;
  double seconds = 0;  ///< for which to call it again and again
};

struct Result {
  std::vector<Item> outputs{};
  Timeline timeline{};            ///< of a plan's run
  std::vector<double> seconds{};  ///< of each call
};

/// The worker first does the drops, and then the one other part that is given.
struct Request {
  std::vector<int64_t> drops{};  ///< blocks and models
  std::optional<Job> job{};
  std::optional<Upload> upload{};
  std::optional<Install> install{};
  std::optional<Call> call{};
  std::optional<int> peaks{};        ///< on this many threads
  std::vector<std::string> texts{};  ///< of LLVM IR, to be compiled
  std::optional<std::string> gpu{};  ///< a name, whose device is to be described
};

/// It has a failure and its message, or the part that answers the request.
struct Reply {
  enum class Failure : uint8_t { none, other, input, index, unsupported, memory, device_taken, device_lost };
  Failure failure = Failure::none;
  std::string message{};
  Answer answer{};
  Result result{};
  Peaks peaks{};
  std::vector<std::string> objects{};
  Gpu gpu{};
};

/// The limit of Protocol Buffers.
constexpr size_t most_message_bytes = INT32_MAX;

/// These are for a Hello, a Request or a Reply. They throw an Error for a message that is too long or
/// malformed.
template <class Message>
std::string to_message(const Message& message);
template <class Message>
Message from_message(std::string_view bytes);

/// How many more bytes the message needs that begins with these.
size_t missing_from(std::string_view message);

/// Throws its failure, if it has one.
void require_success(const Reply& reply);

}  // namespace strop::worker
