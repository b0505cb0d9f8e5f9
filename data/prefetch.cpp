#include "spool/data/prefetch.hpp"

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "spool/kernels/threads.hpp"
#include "spool/tensor/locks.hpp"

namespace spool::detail {
namespace {

class Prefetcher {
 public:
  Prefetcher(Generator source, int depth)
      : source_(std::move(source)), depth_(depth), worker_([this] { work(); }) {}
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  ~Prefetcher() {
    finish();
    worker_.join();
  }

  std::optional<Batch> next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_ || !ready_.empty(); });
    if (ready_.empty()) {
      if (error_) std::rethrow_exception(error_);
      return {};
    }
    Batch batch = std::move(ready_.front());
    ready_.pop_front();
    changed_.notify_all();
    return batch;
  }

 private:
  void work() {
    kernels::use_process_cores();
    try {
      while (std::optional<Batch> batch = source_()) {
        std::unique_lock lock(mutex_);
        ready_.push_back(std::move(*batch));
        changed_.notify_all();
        changed_.wait(lock, [&] { return finished_ || std::ssize(ready_) < depth_; });
        if (finished_) break;
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      error_ = std::current_exception();
    }
    finish();
  }

  void finish() {
    const std::lock_guard lock(mutex_);
    finished_ = true;
    changed_.notify_all();
  }

  Generator source_;
  int depth_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Batch> ready_;
  std::exception_ptr error_;
  bool finished_ = false;
  std::thread worker_;  // last, so that it starts once the rest exists
};

}  // namespace

Generator prefetched(Generator source, int depth) {
  if (ThreadLimit::current() > 0) return source;  // the consumer's kernels may take all the threads allowed
  // A forked child lacks the worker, so it can neither wait for it nor join it.
  const auto has_worker = [generation = fork_generation()] { return generation == fork_generation(); };
  const std::shared_ptr<Prefetcher> prefetcher(new Prefetcher(std::move(source), depth),
                                               [=](Prefetcher* done) {
                                                 if (has_worker()) delete done;
                                               });
  return [=] {
    if (!has_worker())
      fail("prefetch: this epoch began before the process forked; start a new one in the child");
    return prefetcher->next();
  };
}

}  // namespace spool::detail
