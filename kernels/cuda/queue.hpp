#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "spool/kernels/cuda/cuda.hpp"
#include "spool/kernels/cuda/hazards.hpp"

namespace spool::kernels::cuda {

/// Starts a kernel or a library's call on the stream.
using Launch = std::function<void(cudaStream_t)>;

/// Puts launches on a stream, and turns those that keep coming in one order into a CUDA graph.
///
/// A *run* is the launches between two flushes, such as a part of a training step. One that has come twice
/// is captured. From then on, launches are held back for as long as they agree with a captured run, and
/// if they do to the end, its graph starts in their place. So a launch that is new starts at once, and its
/// error is thrown by the op that caused it. In a graph, launches run side by side where Hazards allows it.
class Queue {
 public:
  Queue(cudaStream_t stream, FindBuffer find_buffer)
      : stream_(stream), find_buffer_(std::move(find_buffer)) {}

  /// Adds the bytes of `value` to the key of the next launch. Launches with equal keys must do the same, and
  /// a key must hold an address in each buffer that its launch uses.
  template <class T>
  void describe(const T& value) {
    run_.keys.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void add(Launch launch);
  /// Ends the run. All that was added is then on the stream.
  void flush();
  /// Flushes, and waits until the GPU has done it all.
  void wait();
  /// Flushes, and drops the graphs. It must come before the end of anything that a launch refers to.
  void forget();

  std::int64_t ended_runs() const { return ended_runs_; }
  spool::cuda::LaunchCounts& counts() { return counts_; }

 private:
  using Graph = std::shared_ptr<std::remove_pointer_t<cudaGraphExec_t>>;
  struct Run {
    std::string_view key(std::size_t launch) const;
    void clear();

    std::vector<Launch> launches;
    std::string keys;
    std::vector<std::size_t> ends;    ///< of each launch's key
    std::vector<std::size_t> hashes;  ///< of the keys up to each launch
    std::size_t started = 0;
  };

  void start_held(Run& run);
  void remember(const Run& run);
  void record_nodes(const Run& run) const;
  Graph capture(const Run& run) const;

  cudaStream_t stream_;
  FindBuffer find_buffer_;
  Run run_;
  std::size_t since_wait_ = 0;  // launches in the runs that have ended
  std::int64_t ended_runs_ = 0;
  std::unordered_map<std::size_t, int> sightings_;  // of whole runs, by hash
  std::unordered_map<std::string, Graph> graphs_;   // by keys
  std::unordered_set<std::size_t> beginnings_;      // every hash of the runs in `graphs_`
  spool::cuda::LaunchCounts counts_;
};

}  // namespace spool::kernels::cuda
