#include "spool/kernels/cuda/queue.hpp"

#include <utility>

#include "spool/kernels/cuda/gpu.hpp"

namespace spool::kernels::cuda {
namespace {

constexpr std::size_t shortest_graph = 3;
// After a wait the GPU is idle, so the first runs are short. Later ones grow, since a graph starts only when
// the one before has ended whole.
constexpr std::size_t first_run = 32;
constexpr int sightings_to_capture = 2;
constexpr std::size_t max_sightings = 4096;
constexpr std::size_t max_graphs = 256;

}  // namespace

std::string_view Queue::Run::key(std::size_t launch) const {
  return std::string_view(keys).substr(0, ends[launch]).substr(launch == 0 ? 0 : ends[launch - 1]);
}

void Queue::Run::clear() {
  launches.clear();
  keys.clear();
  ends.clear();
  hashes.clear();
  started = 0;
}

void Queue::add(Launch launch) {
  try {
    const std::size_t before = run_.hashes.empty() ? 0 : run_.hashes.back();
    run_.ends.push_back(run_.keys.size());
    run_.hashes.push_back(before * 31 + std::hash<std::string_view>()(run_.key(run_.launches.size())));
    run_.launches.push_back(std::move(launch));
    if (run_.started > 0 || !spool::cuda::graphs_are_allowed() || !beginnings_.contains(run_.hashes.back()))
      start_held(run_);
  } catch (...) {
    run_.clear();
    throw;
  }
  if (run_.launches.size() >= std::clamp(since_wait_ / 2, first_run, Hazards::max_launches)) flush();
}

void Queue::flush() {
  Run run = std::exchange(run_, {});  // An error ends it
  since_wait_ += run.launches.size();
  ++ended_runs_;
  if (const auto known = graphs_.find(run.keys); known != graphs_.end() && run.started == 0) {
    check(cudaGraphLaunch(known->second.get(), stream_), "starting a graph");
    counts_.in_graphs += std::ssize(run.launches);
  } else {
    start_held(run);
    if (run.launches.size() >= shortest_graph && spool::cuda::graphs_are_allowed()) remember(run);
  }
  run.clear();
  run_ = std::move(run);  // for its capacity
}

void Queue::wait() {
  flush();
  since_wait_ = 0;
  check(cudaStreamSynchronize(stream_), "waiting for the GPU");
}

void Queue::forget() {
  flush();
  sightings_.clear();
  graphs_.clear();  // One that is running is freed when it ends
  beginnings_.clear();
}

void Queue::start_held(Run& run) {
  for (; run.started < run.launches.size(); ++run.started, ++counts_.alone)
    run.launches[run.started](stream_);
}

void Queue::remember(const Run& run) {
  if (sightings_.size() == max_sightings) sightings_.clear();
  int& sightings = sightings_[run.hashes.back()];
  if (sightings == sightings_to_capture || ++sightings < sightings_to_capture) return;
  if (graphs_.size() == max_graphs) forget();
  if (const Graph graph = capture(run)) {
    graphs_.emplace(run.keys, graph);
    beginnings_.insert(run.hashes.begin(), run.hashes.end());
  }
}

void Queue::record_nodes(const Run& run) const {
  Hazards hazards(find_buffer_);
  std::vector<std::vector<cudaGraphNode_t>> last_nodes;  // of each launch
  for (std::size_t i = 0; i < run.launches.size(); ++i) {
    std::vector<cudaGraphNode_t> parents;
    for (const std::size_t parent : hazards.add(run.key(i)))
      parents.insert(parents.end(), last_nodes[parent].begin(), last_nodes[parent].end());
    check(cudaStreamUpdateCaptureDependencies(stream_, parents.data(), nullptr, parents.size(),
                                              cudaStreamSetCaptureDependencies),
          "capturing");
    run.launches[i](stream_);
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t* nodes = nullptr;
    std::size_t count = 0;
    check(cudaStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &nodes, nullptr, &count), "capturing");
    last_nodes.emplace_back(nodes, nodes + count);
  }
}

// A capture runs nothing. If it fails, the result is null, and the run's launches go on starting one by one.
Queue::Graph Queue::capture(const Run& run) const {
  bool is_whole = cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal) == cudaSuccess;
  try {
    if (is_whole) record_nodes(run);
  } catch (const std::exception&) {
    is_whole = false;
  }
  cudaGraph_t nodes = nullptr;
  cudaGraphExec_t graph = nullptr;
  is_whole = cudaStreamEndCapture(stream_, &nodes) == cudaSuccess && is_whole &&
             cudaGraphInstantiate(&graph, nodes, 0) == cudaSuccess;
  if (nodes != nullptr) cudaGraphDestroy(nodes);
  forget_error();
  return is_whole ? Graph(graph, cudaGraphExecDestroy) : nullptr;
}

}  // namespace spool::kernels::cuda
