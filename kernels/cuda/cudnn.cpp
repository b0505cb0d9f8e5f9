// Every call of cuDNN. Its graph API describes a convolution, lists the engines that can run it, and says how
// each one rounds.

#include "spool/kernels/cuda/cudnn.hpp"

#include <cudnn.h>

#include <map>

#include "spool/kernels/cuda/cuda.hpp"
#include "spool/kernels/cuda/gpu.hpp"

namespace spool::kernels::cuda {
namespace {

void check_cudnn(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size());
  fail("conv: cuDNN failed: {}. {}", cudnnGetErrorString(status), reason.data());
}

using Name = cudnnBackendAttributeName_t;

/// One of cuDNN's objects: attributes are set, and then it is finalized.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check_cudnn(cudnnBackendCreateDescriptor(type, &made));
    own_.reset(made, cudnnBackendDestroyDescriptor);
  }
  cudnnBackendDescriptor_t get() const { return own_.get(); }

  template <class T>
  Descriptor& set(Name name, cudnnBackendAttributeType_t type, const T* values, Index count) {
    check_cudnn(cudnnBackendSetAttribute(get(), name, type, count, values));
    return *this;
  }
  template <class T>
  Descriptor& set(Name name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, &value, 1);
  }
  Descriptor& set(Name name, const Shape& numbers) {
    return set(name, CUDNN_TYPE_INT64, numbers.begin(), numbers.rank());
  }
  Descriptor& set(Name name, const Descriptor& part) {
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.get());
  }

  /// Whether cuDNN accepts what was set.
  bool try_finalize() { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor finalize() {
    check_cudnn(cudnnBackendFinalize(get()));
    return *this;
  }

  /// Fills `values`, and gives their number.
  template <class T>
  Index read(Name name, cudnnBackendAttributeType_t type, T* values, Index room) const {
    Index count = 0;
    check_cudnn(cudnnBackendGetAttribute(get(), name, type, room, &count, values));
    return count;
  }
  /// At most `room` descriptors of that `type`.
  std::vector<Descriptor> read(Name name, cudnnBackendDescriptorType_t type, Index room) const {
    std::vector<Descriptor> found;
    std::vector<cudnnBackendDescriptor_t> targets;
    while (std::ssize(found) < room) {
      found.emplace_back(type).parts_.push_back(*this);
      targets.push_back(found.back().get());
    }
    if (room > 0) room = std::min(room, read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, targets.data(), room));
    found.erase(found.begin() + room, found.end());
    return found;
  }

 private:
  std::vector<Descriptor> parts_;  // which it may point to, and which end after it
  std::shared_ptr<void> own_;
};

constexpr Index alignment = 16;  // bytes; the faster engines need that much
constexpr std::array<Index, 3> tensor_ids{1, 2, 3};

/// All that a plan depends on, in cuDNN's terms.
struct Problem {
  Problem(Pass which, const Geometry& conv)
      : pass(which),
        // For tensors of float32, cuDNN's tensor cores round to TF32, which holds every bfloat16.
        tf32(spool::cuda::tf32_is_allowed() || conv.precision == Precision::bfloat16),
        x{conv.batch, conv.channels},
        kernel{conv.filters, conv.channels / conv.groups},
        y{conv.batch, conv.filters} {
    // cuDNN has two or three spatial axes. A convolution of rank 1 has a height of 1.
    const bool is_flat =
        conv.window[0].input == 1 && conv.window[0].reach() == 1 && conv.window[0].before == 0;
    for (const WindowAxis& axis : std::span(conv.window).subspan(is_flat ? 1 : 0)) {
      x.push_back(axis.input);
      kernel.push_back(axis.size);
      y.push_back(axis.output);
      padding.push_back(axis.before);
      strides.push_back(axis.stride);
      dilations.push_back(axis.dilation);
    }
  }

  std::vector<Index> key() const {
    std::vector<Index> numbers{static_cast<Index>(pass), tf32 ? 1 : 0};
    for (const Shape* part : {&x, &kernel, &padding, &strides, &dilations})
      numbers.insert(numbers.end(), part->begin(), part->end());
    return numbers;
  }

  Pass pass;
  bool tf32;
  Shape x, kernel, y;  ///< with the channels second, wherever they are in memory
  Shape padding, strides, dilations;
};

Descriptor channels_last(const Shape& sizes, Index id) {
  Shape strides = Shape::filled(sizes.rank(), 1);
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (axis != 1) strides[axis] = sizes[1] * sizes.slice(std::max(axis + 1, 2)).size();
  }
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {alignment})
      .finalize();
}

/// Each pass is a type of operation, with its own names for the same attributes.
struct Operation {
  cudnnBackendDescriptorType_t type;
  Name x, kernel, y, convolution, alpha, beta;
};
#define SPOOL_OPERATION(type, pass, x, kernel, y)                                                           \
  Operation {                                                                                               \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##x, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##kernel, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##y,  \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC,                                                \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA     \
  }
constexpr std::array operations{SPOOL_OPERATION(FORWARD, FORWARD, X, W, Y),
                                SPOOL_OPERATION(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                SPOOL_OPERATION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};
#undef SPOOL_OPERATION

/// It is still to be finalized.
Descriptor graph_of(const Problem& problem, cudnnHandle_t handle) {
  const Descriptor convolution =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {problem.strides.rank()})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, problem.padding)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, problem.padding)
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, problem.strides)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, problem.dilations)
          .finalize();

  const Operation& names = operations[static_cast<std::size_t>(problem.pass)];
  Descriptor operation(names.type);
  operation.set(names.x, channels_last(problem.x, tensor_ids[0]))
      .set(names.kernel, channels_last(problem.kernel, tensor_ids[1]))
      .set(names.y, channels_last(problem.y, tensor_ids[2]))
      .set(names.convolution, convolution)
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation.finalize())
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
}

/// Whether an engine takes plain sums in a fixed order. Winograd's algorithm and the FFT would break a max
/// pool's ties, and spread a NaN beyond its windows.
bool rounds_plainly(const Descriptor& configuration, const Problem& problem) {
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const Descriptor engine =
      configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const Index count = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.data(),
                                  std::ssize(notes));
  return std::all_of(notes.begin(), notes.begin() + count, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && problem.tf32);
  });
}

struct Plan {
  Descriptor steps;
  Index workspace = 0;  ///< bytes
};

/// The first suitable engine in cuDNN's order of speed, if its workspace is in proportion, and else the one
/// with the least. Nothing is timed, and free memory has no say, so runs repeat.
std::optional<Plan> plan_for(const Problem& problem, cudnnHandle_t handle) {
  const Index elements = problem.x.size() + problem.kernel.size() + problem.y.size();
  const Index ample = (Index{256} << 20) + 2 * elements * Index{sizeof(float)};
  Descriptor graph = graph_of(problem, handle);
  if (!graph.try_finalize()) return {};
  std::optional<Plan> leanest;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor ranking(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    ranking.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!ranking.try_finalize()) continue;
    const Index count =
        ranking.read<void>(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
    for (const Descriptor& configuration :
         ranking.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)) {
      if (!rounds_plainly(configuration, problem)) continue;
      Plan plan{Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)};
      plan.steps.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (!plan.steps.try_finalize()) continue;
      plan.steps.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &plan.workspace, 1);
      if (plan.workspace <= ample) return plan;
      if (!leanest || plan.workspace < leanest->workspace) leanest.emplace(plan);
    }
  }
  return leanest;
}

cudnnHandle_t new_handle(Device device) {
  const auto lock = use(device);
  cudnnHandle_t handle = nullptr;
  check_cudnn(cudnnCreate(&handle));
  check_cudnn(cudnnSetStream(handle, flushed_stream(device)));
  return handle;
}

struct Cudnn {
  explicit Cudnn(Device device) : for_data(new_handle(device)), for_kernels(new_handle(device)) {}

  static constexpr std::size_t max_plans = 4096;  // for inputs whose size never repeats

  // A handle does one pass at a time, and a kernel's gradient is to run beside the others.
  cudnnHandle_t for_data, for_kernels;
  std::map<std::vector<Index>, std::optional<Plan>> plans;
};

/// A view of some rows may start anywhere.
Tensor aligned(const Tensor& x) {
  return reinterpret_cast<std::uintptr_t>(x.address()) % alignment == 0 ? x : x.copy_to(x.device());
}

}  // namespace

bool run_cudnn(Pass pass, const Geometry& conv, const Tensor& x, const Tensor& kernel, const Tensor& y) {
  const Device device = x.device();
  const Problem problem(pass, conv);
  Cudnn& cudnn = state_of<Cudnn>(device);
  const Writable handle(pass == Pass::kernel ? cudnn.for_kernels : cudnn.for_data);
  const auto lock = use(device);
  if (cudnn.plans.size() == Cudnn::max_plans) {
    queue_of(device).forget();
    synchronize(device);  // A plan may own the code that is running
    cudnn.plans.clear();
  }
  auto known = cudnn.plans.find(problem.key());
  if (known == cudnn.plans.end())
    known = cudnn.plans.emplace(problem.key(), plan_for(problem, handle.get())).first;
  const std::optional<Plan>& plan = known->second;
  if (!plan) return false;

  const std::array tensors{aligned(x), aligned(kernel), aligned(y)};
  const std::array addresses{tensors[0].address(), tensors[1].address(), tensors[2].address()};
  const DeviceArray<std::byte> workspace(device, plan->workspace);
  queue_of(device).describe(writable<float>(pass == Pass::output ? y : pass == Pass::input ? x : kernel));
  enqueue(device, [handle, steps = plan->steps.get(), addresses, room = workspace.writable()](cudaStream_t) {
    const Descriptor arguments = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                     .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64,
                                          tensor_ids.data(), std::ssize(tensor_ids))
                                     .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                                          addresses.data(), std::ssize(addresses))
                                     .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, room.get())
                                     .finalize();
    check_cudnn(cudnnBackendExecute(handle.get(), steps, arguments.get()));
  });
  return true;
}

}  // namespace spool::kernels::cuda
