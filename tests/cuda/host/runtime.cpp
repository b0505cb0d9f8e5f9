#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "host.hpp"

struct HostNode {
  std::function<void()> work;
  std::vector<HostNode*> parents;
  bool is_placed = false;
};

struct HostGraph {
  /// Puts a node in `order`, after its ancestors and no others.
  void place(HostNode& node) {
    if (std::exchange(node.is_placed, true)) return;
    for (HostNode* parent : node.parents) place(*parent);
    order.push_back(node.work);
  }

  cudaStream_t stream;
  std::uint64_t frees_before;
  std::deque<HostNode> nodes{};
  std::vector<HostNode*> next_parents{};
  std::vector<std::function<void()>> order{};
  bool is_valid = true;
};

struct HostStream {
  void run_until(std::uint64_t count) {
    for (; done < count; ++done, waiting.pop_front()) waiting.front()();
  }
  std::uint64_t given() const { return done + waiting.size(); }

  int device;
  std::deque<std::function<void()>> waiting{};
  std::uint64_t done = 0;
  std::uint64_t frees = 0;
  HostGraph* capture = nullptr;
};

struct HostEvent {
  HostStream* stream = nullptr;
  std::uint64_t position = 0;
};

struct HostPool {
  int device;
  std::uint64_t threshold = 0;
  std::uint64_t used = 0;
  std::uint64_t reserved = 0;
};

namespace spool::test::host {
namespace {

constexpr int devices = 2;
constexpr std::uint64_t capacity = 512 << 20;
constexpr std::size_t queue_length = 1024;
constexpr std::align_val_t buffer_alignment{256};

struct Buffer {
  std::size_t size;
  HostPool* pool;  ///< null for page-locked memory of the host's
};

// Never destroyed, since a static tensor may be freed at exit.
std::recursive_mutex& mutex = *new std::recursive_mutex;
std::map<const std::byte*, Buffer>& buffers = *new std::map<const std::byte*, Buffer>;

thread_local int current = 0;
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t refuse(cudaError_t error = cudaErrorInvalidValue) { return last_error = error; }

/// For a call that a capture forbids, and that spoils it.
cudaError_t refuse_in_capture(cudaStream_t stream) {
  stream->capture->is_valid = false;
  return refuse(cudaErrorStreamCaptureUnsupported);
}

const Buffer* buffer_holding(const void* first, std::size_t bytes) {
  const auto* start = static_cast<const std::byte*>(first);
  auto found = buffers.upper_bound(start);
  if (found == buffers.begin()) return nullptr;
  --found;
  return start + bytes <= found->first + found->second.size ? &found->second : nullptr;
}

void* new_buffer(std::size_t bytes, HostPool* pool) {
  void* const buffer = std::memset(operator new(bytes, buffer_alignment), 0xFF, bytes);
  buffers[static_cast<std::byte*>(buffer)] = {bytes, pool};
  return buffer;
}

}  // namespace

int current_device() { return current; }
bool is_current(cudaStream_t stream) { return stream != nullptr && stream->device == current; }
bool is_capturing(cudaStream_t stream) { return stream->capture != nullptr; }

bool is_on_device(const void* first, std::int64_t bytes) {
  const std::lock_guard lock(mutex);
  const Buffer* buffer = buffer_holding(first, bytes);
  return buffer != nullptr && buffer->pool != nullptr && buffer->pool->device == current;
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard lock(mutex);
  if (HostGraph* graph = stream->capture) {
    graph->nodes.push_back({std::move(work), graph->next_parents});
    graph->next_parents = {&graph->nodes.back()};
    return;
  }
  stream->waiting.push_back(std::move(work));
  if (stream->waiting.size() > queue_length) stream->run_until(stream->done + 1);
}

}  // namespace spool::test::host

using namespace spool::test::host;

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorNoDevice ? "no CUDA-capable device is detected" : "the stand-in refuses this call";
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = devices;
  return driver_status == cudaSuccess ? cudaSuccess : refuse(driver_status);
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= devices) return refuse(cudaErrorInvalidDevice);
  current = device;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new HostStream{current};
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  if (is_capturing(stream)) return refuse_in_capture(stream);
  ++waits;
  stream->run_until(stream->given());
  return cudaSuccess;
}

cudaError_t launch_on_host(cudaStream_t stream, std::function<void()> kernel) {
  if (!is_current(stream)) return refuse();
  if (is_capturing(stream) && !kernels_can_be_captured) return refuse_in_capture(stream);
  enqueue(stream, std::move(kernel));
  return last_error;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (!is_current(stream) || is_capturing(stream)) return refuse();
  stream->capture = new HostGraph{stream, stream->frees};
  return cudaSuccess;
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* nodes, std::nullptr_t,
                                                std::size_t count, unsigned flags) {
  if (!is_capturing(stream) || flags != cudaStreamSetCaptureDependencies) return refuse();
  stream->capture->next_parents.assign(nodes, nodes + count);
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, std::nullptr_t,
                                     std::nullptr_t, const cudaGraphNode_t** nodes, std::nullptr_t,
                                     std::size_t* count) {
  if (!is_capturing(stream)) return refuse();
  *status = cudaStreamCaptureStatusActive;
  *nodes = stream->capture->next_parents.data();
  *count = stream->capture->next_parents.size();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (!is_capturing(stream)) return refuse();
  *graph = std::exchange(stream->capture, nullptr);
  if ((*graph)->is_valid) return cudaSuccess;
  delete std::exchange(*graph, nullptr);
  return refuse(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *executable = new HostGraph{graph->stream, graph->frees_before};
  // Late nodes go as early as their edges allow, so that a missing edge changes the results.
  for (auto node = graph->nodes.rbegin(); node != graph->nodes.rend(); ++node) (*executable)->place(*node);
  return cudaSuccess;
}

// Any buffer that was freed since the capture might be one that the graph uses.
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  if (!is_current(stream) || stream != graph->stream || stream->frees != graph->frees_before) return refuse();
  for (const auto& work : graph->order) enqueue(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphDestroy(graph); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new HostEvent;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  if (is_capturing(stream)) return refuse_in_capture(stream);
  *event = {stream, stream->given()};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard lock(mutex);
  if (event->stream != nullptr) event->stream->run_until(event->position);
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  if (properties->allocType != cudaMemAllocationTypePinned ||
      properties->location.type != cudaMemLocationTypeDevice)
    return refuse();
  *pool = new HostPool{properties->location.id};
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  if (attribute != cudaMemPoolAttrReleaseThreshold) return refuse();
  pool->threshold = *static_cast<std::uint64_t*>(value);
  return cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  const std::lock_guard lock(mutex);
  if (attribute != cudaMemPoolAttrReservedMemCurrent) return refuse();
  *static_cast<std::uint64_t*>(value) = std::max(pool->used, std::min(pool->reserved, pool->threshold));
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, std::size_t kept) {
  const std::lock_guard lock(mutex);
  pool->reserved = std::clamp<std::uint64_t>(kept, pool->used, pool->reserved);
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** buffer, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  if (!is_current(stream) || pool->device != current) return refuse();
  if (is_capturing(stream)) return refuse_in_capture(stream);
  if (allocations_left == 0 || bytes > capacity - pool->used) return refuse(cudaErrorMemoryAllocation);
  if (allocations_left > 0) --allocations_left;
  pool->used += bytes;
  pool->reserved = std::max(pool->reserved, pool->used);
  *buffer = new_buffer(bytes, pool);
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* buffer, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  if (!is_current(stream) || !is_on_device(buffer, 1)) return refuse();
  if (is_capturing(stream)) return refuse_in_capture(stream);
  ++stream->frees;
  const auto [size, pool] = buffers.extract(static_cast<std::byte*>(buffer)).mapped();
  pool->used -= size;
  enqueue(stream,
          [buffer, bytes = size] { operator delete(std::memset(buffer, 0xFF, bytes), buffer_alignment); });
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** buffer, std::size_t bytes) {
  const std::lock_guard lock(mutex);
  *buffer = new_buffer(bytes, nullptr);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* available, std::size_t* total) {
  *available = *total = capacity;
  return cudaSuccess;
}
