#include "spool/kernels/cpu/parallel.hpp"

#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "spool/kernels/cpu/float_mode.hpp"
#include "spool/kernels/cpu/thread_count.hpp"
#include "spool/kernels/threads.hpp"

#include <hwy/cache_control.h>

namespace spool::kernels::cpu {
namespace {

constexpr Index min_chunk_cycles = 5000;  // a few times the cost of handing work to another core
constexpr Index chunks_per_thread = 8;
constexpr auto idle_before_sleep = std::chrono::microseconds(500);

thread_local bool in_parallel_loop = false;

/// Waits briefly for `ready`, then lets any other thread that wants this core have it.
template <class Ready>
bool spin_for(const Ready& ready) {
  for (int i = 0; i < 128; ++i) {
    if (ready()) return true;
    hwy::Pause();
  }
  std::this_thread::yield();
  return ready();
}

/// A range of chunks. Its owner takes from the front, and threads that ran out take from the back.
class alignas(64) Share {
 public:
  void assign(Index begin, Index end) { range_ = {static_cast<int>(begin), static_cast<int>(end)}; }

  std::optional<Index> take(bool from_front) {
    Range seen = range_.load();
    while (seen.begin < seen.end) {
      const Range rest = from_front ? Range{seen.begin + 1, seen.end} : Range{seen.begin, seen.end - 1};
      if (range_.compare_exchange_weak(seen, rest)) return from_front ? seen.begin : rest.end;
    }
    return std::nullopt;
  }

 private:
  struct alignas(8) Range {
    int begin;
    int end;
  };
  std::atomic<Range> range_{Range{0, 0}};
};

/// A loop ends when its chunks are done, not when every worker has checked in. So a worker that the
/// system has put aside delays nobody, and the caller alone can finish the loop.
class ThreadPool {
 public:
  /// Returns false, having run nothing, if another thread is using the pool.
  bool try_run(Index count, Index chunks, int threads, const RangeBody& body) {
    const std::unique_lock lock(running_, std::try_to_lock);
    if (!lock) return false;
    for (; started_ < threads; ++started_) std::thread(&ThreadPool::serve, this, started_).detach();

    loop_ = {&body, count, chunks};
    unfinished_ = chunks;
    threads_ = threads;
    for (int i = 0; i < threads; ++i) share(i).assign(chunks * i / threads, chunks * (i + 1) / threads);
    ++generation_;
    if (sleepers_ > 0) generation_.notify_all();

    work(0);
    while (!spin_for([&] { return unfinished_ == 0; })) continue;
    if (failed_.exchange(false)) std::rethrow_exception(std::exchange(error_, nullptr));
    return true;
  }

 private:
  Share& share(int thread) { return shares_[static_cast<std::size_t>(thread)]; }

  [[noreturn]] void serve(int self) {
    const FlushSubnormals flush;
    for (unsigned seen = 0;;) {
      const auto deadline = std::chrono::steady_clock::now() + idle_before_sleep;
      while (!spin_for([&] { return generation_ != seen; })) {
        if (self < threads_ && std::chrono::steady_clock::now() < deadline) continue;
        ++sleepers_;
        generation_.wait(seen);
        --sleepers_;
      }
      seen = generation_;
      work(self);
    }
  }

  void work(int self) {
    const int threads = threads_;
    if (self >= threads) return;
    in_parallel_loop = true;
    Index finished = 0;
    for (int i = 0; i < threads; ++i) {
      // Holding an unfinished chunk is what keeps loop_ from changing.
      for (; const auto chunk = share((self + i) % threads).take(i == 0); ++finished) run_chunk(*chunk);
    }
    in_parallel_loop = false;
    if (finished > 0) unfinished_ -= finished;
  }

  void run_chunk(Index chunk) {
    try {
      (*loop_.body)(loop_.count * chunk / loop_.chunks, loop_.count * (chunk + 1) / loop_.chunks);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  struct Loop {
    const RangeBody* body;
    Index count;
    Index chunks;
  };

  std::mutex running_;
  int started_ = 1;  // the caller is thread 0
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  alignas(64) Loop loop_{};
  std::atomic<int> threads_ = 0;
  std::atomic<unsigned> generation_ = 0;
  std::atomic<int> sleepers_ = 0;
  alignas(64) std::atomic<Index> unfinished_ = 0;
  std::array<Share, max_threads> shares_;
};

// Never destroyed: its workers sleep until the process ends, and a forked child has none to join.
ThreadPool& pool() {
  static auto* const instance = new ThreadPool;
  return *instance;
}

}  // namespace

int available_threads() { return in_parallel_loop ? 1 : num_threads(); }

void parallel_for(Index count, Index cycles_each, RangeBody body) {
  if (count <= 0) return;
  const FlushSubnormals flush;
  const Index worthwhile = cycles_each >= min_chunk_cycles ? count : count * cycles_each / min_chunk_cycles;
  if (worthwhile > 1) {
    const int threads = static_cast<int>(std::min<Index>(available_threads(), worthwhile));
    const Index chunks = worthwhile == count && count <= threads * chunks_per_thread
                             ? count
                             : threads * std::clamp<Index>(worthwhile / threads / 2, 1, chunks_per_thread);
    if (threads > 1 && pool().try_run(count, chunks, threads, body)) return;
  }
  body(0, count);
}

void for_each_large(Index count, RangeBody body) {
  const int threads = available_threads();
  const bool shares_evenly = round_up(count, threads) * 7 <= count * 8;
  parallel_for(count, shares_evenly ? min_chunk_cycles : 0, body);
}

}  // namespace spool::kernels::cpu
