// StropExecutionProvider, which ONNX Runtime loads as a plug-in.

#include <charconv>

#include "base/escaping.h"
#include "base/text.h"
#include "base/version.h"
#include "provider/compiled_part.h"

namespace strop::provider {
namespace {

constexpr const char* provider_name = "StropExecutionProvider";
/// ONNX Runtime keeps a provider's options among the session's, with this in front.
constexpr std::string_view option_prefix = "ep.stropexecutionprovider.";
/// Each takes another import of the graph.
constexpr int most_refusals = 16;

template <class Number>
Number number_in(const std::string& name, const std::string& text, Number most) {
  Number value{};
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(problem == std::errc() && *end == '\0' && value >= 0 && value <= most,
          "option '{}' is a number from 0 to {}, not '{}'", name, most, text);
  return value;
}

Options options_in(const OrtSessionOptions* session) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  Options options;
  for (const auto& [key, text] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (!key.starts_with(option_prefix)) continue;
    const std::string name = key.substr(option_prefix.size());
    if (name == "threads") {
      options.compile.threads = number_in(name, text, most_threads);
    } else if (name == "opt_level") {
      options.compile.opt_level = number_in(name, text, 3);
    } else if (name == "tune") {
      options.tuning_seconds = number_in<double>(name, text, INT32_MAX);
    } else if (name == "explain") {
      options.explains = number_in(name, text, 1) == 1;
    } else if (name == "precision") {
      options.compile.lowering.precision = precision_named(text);
    } else if (name == "database") {
      options.compile.database = text;
    } else if (name == "target") {
      options.compile.target = text;
    } else {
      fail(
          "there is no option '{}': the options are database, explain, opt_level, precision, target, threads "
          "and tune",
          name);
    }
  }
  require(options.compile.lowering.precision != Precision::automatic,
          "precision auto needs inputs to measure its error on, and a provider gets none: choose int16");
  require(!target_of(options.compile).gpu && can_run(options.compile),
          "target '{}' does not run on this processor", options.compile.target);
  return options;
}

/// Whether it is that of a branch or a loop. Old versions name no parent, so some bodies pass unnoticed.
bool is_body(Ort::ConstGraph graph) {
  return graph.GetParentNode() != nullptr || std::ranges::any_of(graph.GetNodes(), [](Ort::ConstNode node) {
           return std::ranges::any_of(operands_of(node), &Ort::ConstValueInfo::IsFromOuterScope);
         });
}

/// ONNX Runtime applies `AddInitializer` only after a provider has read the file's values. It lists no names
/// that were added, but refuses to add one twice.
void require_files_own(const std::set<std::string>& initializers, const Ort::SessionOptions& settings) {
  float any = 0;
  const Ort::Value value = Ort::Value::CreateTensor(
      Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault), &any, 1, nullptr, 0);
  Ort::SessionOptions trial = settings.Clone();
  for (const std::string& name : initializers) {
    require(Ort::Status(Ort::GetApi().AddInitializer(trial, name.c_str(), value)).IsOK(),
            "the session's options replace initializer '{}'", name);
  }
}

/// The function of a fused node.
struct Kernel : OrtNodeComputeInfo {
  explicit Kernel(std::unique_ptr<CompiledPart> own) : OrtNodeComputeInfo{}, part(std::move(own)) {
    ort_version_supported = api_version();
    CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = static_cast<Kernel*>(self)->part.get();
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo*, void* state, OrtKernelContext* context) {
      return status_of([&] { static_cast<CompiledPart*>(state)->run(Ort::KernelContext(context)); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

  std::unique_ptr<CompiledPart> part;
};

/// One for each session. It compiles a part before it claims it, since ONNX Runtime takes none back.
class Provider : public OrtEp {
 public:
  Provider(const OrtSessionOptions* settings, const OrtLogger* logger)
      : OrtEp{},
        options_(options_in(settings)),
        settings_(Ort::ConstSessionOptions(settings).Clone()),
        logger_(logger) {
    ort_version_supported = api_version();
    GetName = [](const OrtEp*) noexcept { return provider_name; };
    GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
      return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
    };
    Compile = [](OrtEp* self, const OrtGraph**, const OrtNode** fused, size_t count,
                 OrtNodeComputeInfo** kernels, OrtNode**) noexcept {
      return status_of([&] {
        for (size_t i = 0; i < count; ++i)
          kernels[i] = static_cast<Provider*>(self)->kernel_for(Ort::ConstNode(fused[i]));
      });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo**, size_t) noexcept {};
  }

 private:
  using Imported = std::vector<std::pair<Part, std::unique_ptr<CompiledPart>>>;

  /// Only the first goes to the log as a warning.
  void complain(const std::string& reason) {
    const std::string text = for_terminal("strop leaves a part of the model to ONNX Runtime: " + reason);
    const OrtLoggingLevel level =
        has_warned_.test_and_set() ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING;
    Ort::ThrowOnError(logger_.LogMessage(level, "strop", 0, provider_name, text.c_str()));
  }

  /// Null if strop refuses it. If one node is to blame, that is then among `blamed`.
  std::unique_ptr<CompiledPart> import(Ort::ConstGraph graph, const Part& part,
                                       std::vector<Ort::ConstNode>& blamed) {
    std::unique_ptr<CompiledPart> own;
    try {
      own = std::make_unique<CompiledPart>(graph, part,
                                           [this](const std::string& reason) { complain(reason); });
      require_files_own(own->initializers(), settings_);
      own->import();
      return own;
    } catch (const std::exception& error) {
      complain(error.what());
    }
    for (const Ort::ConstNode& node : part.nodes) {
      for (const Ort::ConstValueInfo& result : results_of(node)) {
        if (own && result.GetName() == own->refused_output()) blamed.push_back(node);
      }
    }
    return nullptr;
  }

  /// Cuts the graph again around each node that strop refuses, and around all of a type that it refuses
  /// twice.
  Imported import_parts(Ort::ConstGraph graph) {
    std::set<size_t> refused;
    std::set<std::string> types;
    for (int round = 0;; ++round) {
      Imported imported;
      std::vector<Ort::ConstNode> blamed;
      for (const Part& part : parts_of(graph, refused)) {
        if (auto own = import(graph, part, blamed)) imported.emplace_back(part, std::move(own));
      }
      if (blamed.empty() || round == most_refusals) return imported;
      for (const Ort::ConstNode& node : blamed) {
        refused.insert(node.GetId());
        if (types.insert(full_type(node)).second) continue;
        for (const Ort::ConstNode& other : graph.GetNodes()) {
          if (full_type(other) == full_type(node)) refused.insert(other.GetId());
        }
      }
    }
  }

  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) {
    claimed_.clear();
    if (!can_claim_control_flow() && (!kernels_.empty() || is_body(graph))) return;
    Imported imported = import_parts(graph);
    std::set<size_t> taken;
    size_t node_count = 0;
    for (const auto& [part, own] : imported) node_count += part.nodes.size();
    for (auto& [part, own] : imported) {
      Options options = options_;
      options.tuning_seconds *= static_cast<double>(part.nodes.size()) / static_cast<double>(node_count);
      try {
        own->compile(options);
      } catch (const std::exception& error) {
        complain(error.what());
        continue;
      }
      const std::vector<const OrtNode*> nodes(part.nodes.begin(), part.nodes.end());
      const OrtNodeFusionOptions fusion{.ort_version_supported = api_version(),
                                        .drop_constant_initializers = true};
      Ort::ThrowOnError(
          Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &fusion));
      claimed_[part.outputs[0].GetName()] = std::move(own);
      for (const Ort::ConstNode& node : part.nodes) taken.insert(node.GetId());
    }
    if (options_.explains) explain(graph, taken);
  }

  /// ONNX Runtime asks about a graph more than once.
  void explain(Ort::ConstGraph graph, const std::set<size_t>& taken) {
    const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
    std::map<std::string, int> kept;
    for (const Ort::ConstNode& node : nodes) {
      if (node.GetEpName() == provider_name) return;
      if (!taken.contains(node.GetId())) ++kept[full_type(node)];
    }
    const auto counted = [](const auto& each) { return fmt::format("{} ({})", each.first, each.second); };
    const std::string text = fmt::format("strop takes {} of {} nodes{}. ONNX Runtime keeps {}.", taken.size(),
                                         nodes.size(), is_body(graph) ? " of a branch or loop" : "",
                                         kept.empty() ? "none" : join(kept, counted));
    if (explained_.insert(text).second) fmt::print(stderr, "{}\n", for_terminal(text));
  }

  Kernel* kernel_for(Ort::ConstNode fused) {
    for (const Ort::ConstValueInfo& output : results_of(fused)) {
      auto found = claimed_.extract(output.GetName());
      if (!found) continue;
      found.mapped()->bind(fused);
      return &kernels_.emplace_back(std::move(found.mapped()));
    }
    fail("node '{}' is no part that was claimed", fused.GetName());
  }

  Options options_;
  Ort::SessionOptions settings_;
  Ort::Logger logger_;
  std::atomic_flag has_warned_;
  std::set<std::string> explained_;
  std::map<std::string, std::unique_ptr<CompiledPart>>
      claimed_;  // of the latest graph, by their first outputs
  std::deque<Kernel> kernels_;
};

OrtStatus* offer_processor(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, size_t count,
                           OrtEpDevice** offers, size_t most_offers, size_t* offer_count) noexcept {
  *offer_count = 0;
  return status_of([&] {
    for (const OrtHardwareDevice* device : std::span(devices, count)) {
      if (Ort::GetApi().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU || most_offers == 0)
        continue;
      Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(factory, device, nullptr, nullptr, offers));
      *offer_count = 1;
      return;
    }
  });
}

constinit OrtEpFactory factory{};

void fill_factory() {
  factory.ort_version_supported = api_version();
  factory.GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "strop"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept -> const char* { return version(); };
  factory.GetSupportedDevices = offer_processor;
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*,
                        size_t, const OrtSessionOptions* session, const OrtLogger* logger,
                        OrtEp** made) noexcept {
    return status_of([&] {
      within(provider_name, [&] { *made = std::make_unique<Provider>(session, logger).release(); });
    });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* made) noexcept {
    const std::unique_ptr<Provider> own(static_cast<Provider*>(made));
  };
  // It works in ONNX Runtime's own memory, and has no streams.
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** made) noexcept -> OrtStatus* {
    *made = nullptr;
    return nullptr;
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** made) noexcept -> OrtStatus* {
    *made = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
}

}  // namespace
}  // namespace strop::provider

extern "C" [[gnu::visibility("default")]] OrtStatus* CreateEpFactories(const char* /*name*/,
                                                                       const OrtApiBase* base,
                                                                       const OrtLogger* /*logger*/,
                                                                       OrtEpFactory** factories, size_t most,
                                                                       size_t* count) {
  using namespace strop::provider;
  if (adopt(*base) == nullptr || most == 0)
    return base->GetApi(1)->CreateStatus(ORT_EP_FAIL,
                                         "StropExecutionProvider needs ONNX Runtime 1.23 or later");
  fill_factory();
  *factories = &factory;
  *count = 1;
  return nullptr;
}

extern "C" [[gnu::visibility("default")]] OrtStatus* ReleaseEpFactory(OrtEpFactory* /*factory*/) {
  return nullptr;
}
