#include "spool/kernels/cpu/threads/parallel.hpp"

#include <hwy/cache_control.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "spool/kernels/cpu/threads/float_mode.hpp"
#include "spool/kernels/cpu/threads/thread_count.hpp"
#include "spool/kernels/threads.hpp"
#include "spool/tensor/locks.hpp"

namespace spool::kernels::cpu {
namespace {

constexpr Index min_chunk_cycles = 10000;  // a few times the cost of handing work to another core
constexpr Index chunks_per_thread = 8;
constexpr auto idle_before_yield = std::chrono::microseconds(100);
constexpr auto idle_before_sleep = std::chrono::microseconds(500);

thread_local bool in_parallel_loop = false;

/// Waits for `ready` until `patience` runs out, and says whether it came. A yield can cost a whole time
/// slice, so only a long wait lets other threads have the core.
template <class Ready>
bool spin_for(const Ready& ready, std::chrono::microseconds patience) {
  if (ready()) return true;
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    for (int i = 0; i < 32; ++i) {
      if (ready()) return true;
      hwy::Pause();
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > patience) return false;
    if (waited > idle_before_yield) std::this_thread::yield();
  }
}

/// A loop's body reads the frames that lie above it on the caller's stack. Asking for their lines all at
/// once spares a chain of misses.
void prefetch_frames(const void* body) {
  for (std::size_t offset = 0; offset < 1536; offset += 64)
    __builtin_prefetch(static_cast<const char*>(body) + offset);
}

/// A worker outlives the program's later choices of which thread takes a signal, so it takes only faults.
void block_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int own : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&signals, own);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

struct ChunkedLoop {
  const RangeBody* body = nullptr;
  Index count = 0;
  Index chunks = 0;
};

/// A range of a loop's chunks. Its owner takes from the front, and threads that ran out take from the back.
/// It holds all that its owner needs in one cache line, since each line from another core costs up to 250 ns.
class alignas(64) Share {
 public:
  void assign(const ChunkedLoop& loop, Index begin, Index end) {
    loop_ = loop;
    range_.store({static_cast<int>(begin), static_cast<int>(end)}, std::memory_order_release);
    if (asleep_.load(std::memory_order_relaxed)) {
      asleep_ = false;
      asleep_.notify_one();
    }
  }

  /// Sleeps until the next assign(). If that races with this and the wake-up is lost, others do the work.
  void sleep() {
    asleep_ = true;
    asleep_.wait(true);
  }

  bool has_work() const {
    const Range seen = range_.load(std::memory_order_relaxed);
    return seen.begin < seen.end;
  }

  std::optional<Index> take(bool from_front) {
    Range seen = range_.load();
    while (seen.begin < seen.end) {
      const Range rest = from_front ? Range{seen.begin + 1, seen.end} : Range{seen.begin, seen.end - 1};
      if (range_.compare_exchange_weak(seen, rest)) return from_front ? seen.begin : rest.end;
    }
    return std::nullopt;
  }

  /// Valid while the caller holds an unfinished chunk.
  const ChunkedLoop& loop() const { return loop_; }

 private:
  struct alignas(8) Range {
    int begin;
    int end;
  };
  std::atomic<Range> range_{Range{0, 0}};
  ChunkedLoop loop_{};
  std::atomic<bool> asleep_ = false;
};

/// A loop ends when its chunks are done, not when every worker has checked in. So a worker that the
/// system has put aside delays nobody, and the caller alone can finish the loop.
class ThreadPool {
 public:
  explicit ThreadPool(const ThreadPool* parents) : inherited(parents) {}

  const unsigned generation = detail::fork_generation();
  const ThreadPool* const inherited;  ///< from the parent process; unused, but no leak checker reports it

  /// Returns false, having run nothing, if another thread is using the pool.
  bool try_run(Index count, Index chunks, int threads, const RangeBody& body) {
    const std::unique_lock lock(running_, std::try_to_lock);
    if (!lock) return false;
    for (; started_ < threads; ++started_) std::thread(&ThreadPool::serve, this, started_).detach();

    unfinished_.store(chunks, std::memory_order_relaxed);
    if (threads_ != threads) threads_ = threads;
    for (int i = threads; i-- > 0;)
      share(i).assign({&body, count, chunks}, chunks * i / threads, chunks * (i + 1) / threads);

    work(0);
    while (!spin_for([&] { return unfinished_ == 0; }, idle_before_sleep)) continue;
    if (failed_ && failed_.exchange(false)) std::rethrow_exception(std::exchange(error_, nullptr));
    return true;
  }

 private:
  Share& share(int thread) { return shares_[static_cast<std::size_t>(thread)]; }

  [[noreturn]] void serve(int self) {
    block_signals();
    use_process_cores();
    const FloatMode mode;
    while (true) {
      while (spin_for([&] { return share(self).has_work(); }, idle_before_sleep)) work(self);
      share(self).sleep();
    }
  }

  void work(int self) {
    in_parallel_loop = true;
    for (int i = 0, threads = threads_; i < threads && (i == 0 || unfinished_ > 0); ++i) {
      Share& from = share(i == 0 ? self : (self + i) % threads);
      Index finished = 0;
      for (; const auto chunk = from.take(i == 0); ++finished) {
        if (finished == 0 && self != 0) prefetch_frames(from.loop().body);
        run_chunk(from.loop(), *chunk);
      }
      if (finished > 0) unfinished_ -= finished;
    }
    in_parallel_loop = false;
  }

  void run_chunk(const ChunkedLoop& loop, Index chunk) {
    try {
      (*loop.body)(loop.count * chunk / loop.chunks, loop.count * (chunk + 1) / loop.chunks);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  alignas(64) std::mutex running_;
  int started_ = 1;  // the caller is thread 0
  std::exception_ptr error_;
  alignas(64) std::atomic<int> threads_ = 0;
  std::atomic<bool> failed_ = false;
  alignas(64) std::atomic<Index> unfinished_ = 0;
  std::array<Share, max_threads> shares_;
};

/// A forked child has none of the workers, so it makes a pool of its own. None is ever destroyed.
ThreadPool& pool() {
  static constinit std::atomic<ThreadPool*> newest = nullptr;
  ThreadPool* found = newest;
  if (found != nullptr && found->generation == detail::fork_generation()) return *found;
  auto made = std::make_unique<ThreadPool>(found);
  return newest.compare_exchange_strong(found, made.get()) ? *made.release() : *found;
}

}  // namespace

int available_threads() { return in_parallel_loop ? 1 : num_threads(); }

void parallel_for(Index count, Index cycles_each, RangeBody body) {
  if (count <= 0) return;
  const FloatMode mode;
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

void spool::kernels::for_each_task(Index count, const std::function<void(Index)>& task) {
  const bool is_limited = ThreadLimit::current() > 0;
  cpu::for_each_large(count, [&](Index begin, Index end) {
    // A task may be the user's code. Side by side, the tasks have taken all the threads that a limit allows.
    std::optional<ThreadLimit> share;
    if (is_limited) share.emplace(cpu::available_threads());
    for (Index i = begin; i < end; ++i) task(i);
  });
}
