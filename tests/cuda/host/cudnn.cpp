// cuDNN's graph API for one convolution, computed from the very descriptors that it is given.

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "host.hpp"

using namespace spool::test;

struct HostCudnn {
  cudaStream_t stream = nullptr;
};

namespace {

using Name = cudnnBackendAttributeName_t;
using Type = cudnnBackendAttributeType_t;
using Numbers = std::vector<std::int64_t>;

thread_local std::string last_reason;

void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(rule);
}

cudnnStatus_t status_of(const std::function<void()>& call) try {
  call();
  return CUDNN_STATUS_SUCCESS;
} catch (const std::invalid_argument& error) {
  last_reason = error.what();
  return CUDNN_STATUS_BAD_PARAM;
}

struct Engine {
  cudnnBackendHeurMode_t listed_by;
  cudnnBackendNumericalNote_t note;
  std::int64_t workspace;
  bool is_supported = true;
};

// Each one before the last is unfit in some way. Those that do not round plainly spoil their results.
constexpr std::array engines{
    Engine{CUDNN_HEUR_MODE_B, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, 0},
    Engine{CUDNN_HEUR_MODE_B, CUDNN_NUMERICAL_NOTE_WINOGRAD, 0},
    Engine{CUDNN_HEUR_MODE_B, CUDNN_NUMERICAL_NOTE_TENSOR_CORE, 0},
    Engine{CUDNN_HEUR_MODE_B, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP, 0, false},
    Engine{CUDNN_HEUR_MODE_B, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP, std::int64_t{1} << 36},
    Engine{CUDNN_HEUR_MODE_FALLBACK, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP, 1000}};

struct Object {
  template <class T>
  std::vector<T> all(Name name, Type type) const {
    const auto found = attributes.find(name);
    require(found != attributes.end() && found->second.first == type,
            "an attribute is missing, or of another type");
    std::vector<T> values(found->second.second.size() / sizeof(T));
    std::memcpy(values.data(), found->second.second.data(), found->second.second.size());
    return values;
  }
  template <class T>
  T one(Name name, Type type) const {
    const std::vector<T> values = all<T>(name, type);
    require(values.size() == 1, "an attribute must have one value");
    return values[0];
  }
  Numbers numbers(Name name) const { return all<std::int64_t>(name, CUDNN_TYPE_INT64); }
  std::int64_t number(Name name) const { return one<std::int64_t>(name, CUDNN_TYPE_INT64); }
  const Object& part(Name name) const {
    const Object& found = *one<Object*>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR);
    require(found.is_final, "a part was not finalized");
    return found;
  }

  cudnnBackendDescriptorType_t kind;
  std::map<Name, std::pair<Type, std::vector<std::byte>>> attributes{};
  bool is_final = false;
  // Of an engine, or of its configuration.
  const Engine* engine = nullptr;
  const Object* graph = nullptr;
};

Object& object(cudnnBackendDescriptor_t descriptor) { return *static_cast<Object*>(descriptor); }

struct Array {
  explicit Array(const Object& tensor)
      : type(tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE)),
        sizes(tensor.numbers(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(tensor.numbers(CUDNN_ATTR_TENSOR_STRIDES)),
        id(tensor.number(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        alignment(tensor.number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)) {
    require(sizes.size() == strides.size() && (sizes.size() == 4 || sizes.size() == 5),
            "a tensor has 4 or 5 axes");
    require(std::ranges::min(sizes) > 0 && std::ranges::min(strides) > 0, "sizes and strides are positive");
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) extent += (sizes[axis] - 1) * strides[axis];
  }

  cudnnDataType_t type;
  Numbers sizes, strides;
  std::int64_t id, alignment;
  std::int64_t extent = 1;
  void* address = nullptr;
};

/// The three passes go through the same products, and differ in which factor they sum into.
struct Convolution {
  enum Role { x, w, y, description, alpha, beta, roles };

  explicit Convolution(const Object& operation) {
    const int pass = operation.kind - CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
    const auto name = [&](Role role) { return static_cast<Name>(pass * roles + role); };
    written = std::array{y, x, w}.at(pass);
    for (const Role role : {x, w, y}) arrays.emplace_back(operation.part(name(role)));
    const Object& how = operation.part(name(description));
    const auto type = how.one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE);
    require(type == CUDNN_DATA_FLOAT, "only float32 is sure to have engines with the channels last");
    const auto scalar = [&](Role role) { return operation.one<float>(name(role), CUDNN_TYPE_FLOAT); };
    require(scalar(alpha) == 1 && scalar(beta) == 0, "the stand-in only overwrites");
    require(how.one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE) ==
                CUDNN_CROSS_CORRELATION,
            "the stand-in flips no kernel");
    padding = how.numbers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    steps = how.numbers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    dilations = how.numbers(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const auto rank = static_cast<std::size_t>(how.number(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS));
    require(padding.size() == rank && steps.size() == rank && dilations.size() == rank,
            "one value for each axis");
    require(padding == how.numbers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS), "few engines take uneven padding");
    for (const Array& array : arrays)
      require(array.type == type && array.sizes.size() == rank + 2, "the tensors differ");
    check_sizes(arrays[x].sizes, arrays[w].sizes, arrays[y].sizes);
  }

  void check_sizes(const Numbers& input, const Numbers& kernel, const Numbers& output) const {
    require(input[0] == output[0] && kernel[0] == output[1], "the batch or the filters differ");
    require(input[1] % kernel[1] == 0 && kernel[0] % (input[1] / kernel[1]) == 0, "the groups are uneven");
    for (std::size_t i = 0; i < padding.size(); ++i) {
      require(padding[i] >= 0 && steps[i] > 0 && dilations[i] > 0, "an option is negative");
      require(std::max({padding[i], steps[i], dilations[i]}) <= INT32_MAX, "an option is too large");
      const std::int64_t slack = input[i + 2] + 2 * padding[i] - (kernel[i + 2] - 1) * dilations[i] - 1;
      require(slack >= 0 && output[i + 2] == slack / steps[i] + 1, "the output has the wrong size");
    }
  }

  /// The offsets in x, w and y of each pair of a tap and an output that reads no padding.
  std::vector<std::array<std::int64_t, 3>> spatial_terms() const {
    std::vector<std::array<std::int64_t, 3>> terms{{}};
    for (std::size_t i = 0, axis = 2; i < padding.size(); ++i, ++axis) {
      for (const auto& outer : std::exchange(terms, {})) {
        for (std::int64_t output = 0; output < arrays[y].sizes[axis]; ++output) {
          for (std::int64_t tap = 0; tap < arrays[w].sizes[axis]; ++tap) {
            const std::int64_t input = output * steps[i] + tap * dilations[i] - padding[i];
            if (input < 0 || input >= arrays[x].sizes[axis]) continue;
            terms.push_back({outer[x] + input * arrays[x].strides[axis],
                             outer[w] + tap * arrays[w].strides[axis],
                             outer[y] + output * arrays[y].strides[axis]});
          }
        }
      }
    }
    return terms;
  }

  void run(cudnnBackendNumericalNote_t note) const {
    const int first = (written + 1) % 3;
    const int second = (written + 2) % 3;
    const std::int64_t channels = arrays[w].sizes[1];
    const std::int64_t filters_in_group = arrays[w].sizes[0] * channels / arrays[x].sizes[1];
    const auto terms = spatial_terms();
    const bool tf32 = note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    std::vector<double> sums(arrays[written].extent,
                             tf32 || note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ? 0 : 1);
    for (std::int64_t n = 0; n < arrays[x].sizes[0]; ++n) {
      for (std::int64_t filter = 0; filter < arrays[w].sizes[0]; ++filter) {
        for (std::int64_t c = 0; c < channels; ++c) {
          const std::array start{
              n * arrays[x].strides[0] + (filter / filters_in_group * channels + c) * arrays[x].strides[1],
              filter * arrays[w].strides[0] + c * arrays[w].strides[1],
              n * arrays[y].strides[0] + filter * arrays[y].strides[1]};
          const float* a = static_cast<const float*>(arrays[first].address) + start[first];
          const float* b = static_cast<const float*>(arrays[second].address) + start[second];
          double* sum = sums.data() + start[written];
          for (const auto& at : terms) {
            const double left = a[at[first]];
            const double right = b[at[second]];
            sum[at[written]] += tf32 ? host::as_tf32(left) * host::as_tf32(right) : left * right;
          }
        }
      }
    }
    std::ranges::copy(sums, static_cast<float*>(arrays[written].address));
  }

  std::vector<Array> arrays;
  Role written;
  Numbers padding, steps, dilations;
};

void bind(Convolution& convolution, const Object& arguments, std::int64_t workspace) {
  const Numbers ids = arguments.numbers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto addresses = arguments.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR);
  for (Array& array : convolution.arrays) {
    require(std::ranges::count(ids, array.id) == 1 && ids.size() == addresses.size(),
            "each tensor needs an address");
    array.address = addresses[std::ranges::find(ids, array.id) - ids.begin()];
    require(reinterpret_cast<std::uintptr_t>(array.address) % array.alignment == 0,
            "an address is misaligned");
    require(host::is_on_device(array.address, array.extent * 4), "a tensor is out of bounds");
  }
  const void* room = arguments.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR);
  require(workspace == 0 || host::is_on_device(room, workspace), "the workspace is too small");
}

}  // namespace

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_BAD_PARAM ? "bad parameter" : "not supported";
}
void cudnnGetLastErrorString(char* message, std::size_t room) {
  std::snprintf(message, room, "%s", last_reason.c_str());
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return status_of([&] { *handle = new HostCudnn; });
}
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return status_of([&] { handle->stream = stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* made) {
  return status_of([&] { *made = new Object{type}; });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return status_of([&] { delete &object(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, Name name, Type type,
                                       std::int64_t count, const void* values) {
  return status_of([&] {
    require(!object(descriptor).is_final && count > 0, "nothing can be set");
    const bool is_short = type == CUDNN_TYPE_FLOAT || type == CUDNN_TYPE_DATA_TYPE ||
                          type == CUDNN_TYPE_CONVOLUTION_MODE || type == CUDNN_TYPE_HEUR_MODE;
    const auto* bytes = static_cast<const std::byte*>(values);
    object(descriptor).attributes[name] = {type, {bytes, bytes + count * (is_short ? 4 : 8)}};
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  Object& self = object(descriptor);
  return status_of([&] {
    require(!self.is_final, "it is final already");
    if (self.kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      Convolution{self.part(CUDNN_ATTR_OPERATIONGRAPH_OPS)};
    if (self.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      require(self.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine->is_supported,
              "the engine does not suit");
    self.is_final = true;
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, Name name, Type type,
                                       std::int64_t room, std::int64_t* count, void* values) {
  const Object& self = object(descriptor);
  // The caller makes the descriptors that receive a result.
  const auto describe = [&](std::int64_t i, cudnnBackendDescriptorType_t kind, const Engine* engine,
                            const Object* graph) {
    Object& target = object(static_cast<cudnnBackendDescriptor_t*>(values)[i]);
    require(type == CUDNN_TYPE_BACKEND_DESCRIPTOR && target.kind == kind, "the result has another type");
    target = {kind, {}, true, engine, graph};
  };
  return status_of([&] {
    require(self.is_final && (room > 0 || name == CUDNN_ATTR_ENGINEHEUR_RESULTS), "nothing can be read");
    *count = 1;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
      *count = 0;
      // Some shapes have no deterministic engine. Here, those are the widely dilated ones.
      const Convolution asked(
          self.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).part(CUDNN_ATTR_OPERATIONGRAPH_OPS));
      for (const Engine& engine :
           std::span(engines).first(std::ranges::max(asked.dilations) > 8 ? 1 : engines.size())) {
        if (engine.listed_by !=
            self.one<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE))
          continue;
        if (*count < room)
          describe(*count, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &engine,
                   &self.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
        ++*count;
      }
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
      describe(0, CUDNN_BACKEND_ENGINE_DESCRIPTOR, self.engine, self.graph);
    } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && type == CUDNN_TYPE_NUMERICAL_NOTE) {
      *static_cast<cudnnBackendNumericalNote_t*>(values) = self.engine->note;
    } else {
      require(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64,
              "no such attribute");
      *static_cast<std::int64_t*>(values) =
          self.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine->workspace;
    }
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t arguments) {
  return status_of([&] {
    require(object(plan).is_final && object(arguments).is_final, "a descriptor was not finalized");
    require(
        host::is_current(handle->stream) &&
            object(plan).one<cudnnHandle_t>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE) == handle,
        "the plan or the handle is another device's");
    const Object& chosen = object(plan).part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    Convolution convolution(chosen.graph->part(CUDNN_ATTR_OPERATIONGRAPH_OPS));
    bind(convolution, object(arguments), chosen.engine->workspace);
    host::enqueue(handle->stream, [convolution, note = chosen.engine->note] { convolution.run(note); });
  });
}
