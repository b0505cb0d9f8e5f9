#include "spool/tensor/locks.hpp"

#include <pthread.h>

#include <array>
#include <memory>

namespace spool::detail {

alignas(64) constinit std::mutex hdf5_mutex;
alignas(64) constinit std::mutex table_mutex;
alignas(64) constinit std::mutex buffer_mutex;

namespace {

constinit std::mutex turnstile;  // keeps new delays from starting while a fork waits for the old
std::shared_mutex delays;
constexpr std::array in_lock_order{&hdf5_mutex, &table_mutex, &buffer_mutex};

alignas(64) unsigned forks = 0;  // changes only while the process has one thread

void before_fork() {
  turnstile.lock();
  delays.lock();
  for (std::mutex* each : in_lock_order) each->lock();
}

void unlock_mutexes() {
  turnstile.unlock();
  for (std::mutex* each : in_lock_order) each->unlock();
}

void in_parent() {
  delays.unlock();
  unlock_mutexes();
}

void in_child() {
  ++forks;
  std::construct_at(&delays);  // it knows its owner by a thread id, which has changed
  unlock_mutexes();
}

[[maybe_unused]] const int handlers_are_set = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

std::shared_lock<std::shared_mutex> delay_forks() {
  const std::scoped_lock passing(turnstile);
  return std::shared_lock(delays);
}

unsigned fork_generation() { return forks; }

WorkMutex::WorkMutex() : generation_(forks) {}

void WorkMutex::lock() {
  if (generation_ != forks) {
    const std::scoped_lock renewing(table_mutex);
    if (generation_ != forks) std::construct_at(&mutex_);
    generation_ = forks;
  }
  mutex_.lock();
}

}  // namespace spool::detail
