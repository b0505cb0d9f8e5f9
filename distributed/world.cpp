#include "spool/distributed/world.hpp"

#include <mpi.h>
#include <unistd.h>

#include <barrier>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "spool/config/config.hpp"
#include "spool/data/npy.hpp"
#include "spool/kernels/device_sums.hpp"
#include "spool/kernels/layout.hpp"
#include "spool/kernels/threads.hpp"

namespace spool::distributed {
namespace {

/// What a rank is about to do with the others.
enum class Task { begin, finish, sum, connect, sum_on_devices, broadcast, report, leave };

/// Calls `send(address, count)` for pieces whose counts fit MPI's int.
template <class T, class Send>
void in_pieces(T* values, Index count, const Send& send) {
  constexpr Index most = 1 << 28;
  for (Index first = 0; first < count; first += most)
    send(values + first, static_cast<int>(std::min(most, count - first)));
}

/// A new list of the elements of those tensors that have that dtype.
Tensor packed(const std::vector<Tensor>& tensors, DType dtype, Device device) {
  std::vector<Tensor> lists;
  Index size = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype() == dtype) size += lists.emplace_back(tensor.view({tensor.size()})).size();
  }
  return lists.empty() ? Tensor::uninitialized({0}, dtype, device) : kernels::concatenate(lists, 0, {size});
}

/// Leaves the core to others in a long wait, such as while rank 0 saves. MPI_Wait would spin.
void wait_for(MPI_Request& request) {
  using namespace std::chrono;
  const auto start = steady_clock::now();
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
    if (steady_clock::now() - start > 1ms) std::this_thread::sleep_for(100us);
  }
}

int thread_level() {
  int level = 0;
  MPI_Query_thread(&level);
  return level;
}

/// Whether this is the thread that started MPI.
bool is_main_thread() {
  int is_main = 0;
  MPI_Is_thread_main(&is_main);
  return is_main != 0;
}

void require_permitted_thread() {
  if (thread_level() >= MPI_THREAD_SERIALIZED || is_main_thread()) return;
  fail(
      "MPI runs at {}, which lets only the thread that started it make calls. Use the replicas on that "
      "thread, "
      "or call MPI_Init_thread with MPI_THREAD_SERIALIZED",
      thread_level() == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE" : "MPI_THREAD_FUNNELED");
}

/// Before any values travel, the ranks meet: they exchange the Task that each is about to do, and check that
/// it is the same. A rank that fails or ends reports that in the same exchange, so no rank waits for ever.
class MpiLink : public Replicas::Link {
 public:
  MpiLink() {
    MPI_Comm_dup(MPI_COMM_WORLD, &ranks_);  // Apart from the program's own messages
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(ranks_, &rank_);
    MPI_Comm_size(ranks_, &size_);
    MPI_Comm_split_type(ranks_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine_);
  }

  Replicas handle() { return {*this, rank_, size_}; }

  std::vector<Tensor> sum(const std::vector<Tensor>& tensors) override {
    for (const Tensor& tensor : tensors) {
      if (!tensor.defined() || !is_float(tensor.dtype())) fail("sum: each tensor must be float32 or float64");
    }
    const Device device = tensors.empty() ? Device() : tensors[0].device();
    Tensor narrow = packed(tensors, DType::float32, device);
    Tensor wide = packed(tensors, DType::float64, device);
    std::vector<Tensor> sums;
    sums.reserve(tensors.size());
    std::array<Index, 2> filled{};
    for (const Tensor& tensor : tensors) {
      const bool is_wide = tensor.dtype() == DType::float64;
      sums.push_back((is_wide ? wide : narrow).rows(filled[is_wide], tensor.size()).view(tensor.shape()));
      filled[is_wide] += tensor.size();
    }
    device.is_cpu() ? sum_on_hosts(narrow, wide) : sum_on_devices(narrow, wide);
    return sums;
  }

  NamedArrays broadcast(const NamedArrays& arrays) override {
    Config index = Config::list();
    for (const auto& [name, array] : arrays)
      index.push_back(Config::list({name, to_config(array.shape()), static_cast<int>(array.dtype())}));
    std::string text = to_json(index);
    std::size_t length = text.size();
    send({std::as_writable_bytes(std::span(&length, 1))});
    text.resize(length);
    send({std::as_writable_bytes(std::span(text))});

    NamedArrays result = arrays;
    for (index = parse_json(text); result.size() < index.items().size();) {
      const std::vector<Config>& entry = index.items()[result.size()].items();
      Shape shape;
      from_config(entry[1], shape);
      result.emplace_back(entry[0].text(),
                          Tensor::uninitialized(shape, static_cast<DType>(entry[2].integer())));
    }
    std::vector<std::span<std::byte>> buffers;
    for (auto& [name, array] : result) buffers.push_back(array.mutable_bytes());
    send(buffers);
    return result;
  }

  void together(const std::function<void()>& action) override {
    meet(Task::begin);
    try {
      action();
    } catch (const std::exception& error) {
      report(error.what());
      throw;
    } catch (...) {
      report("an exception that is no std::exception");
      throw;
    }
    meet(Task::finish);
  }

  void leave() noexcept {
    std::fflush(nullptr);  // The launcher may end this process as soon as another learns of this
    attend(Task::leave);
  }

  int rank_on_machine() const {
    int rank = 0;
    MPI_Comm_rank(machine_, &rank);
    return rank;
  }

  /// How many ranks may run on this one's cores, itself included.
  int neighbours() const {
    constexpr int most_cores = 1024;  // that an affinity mask holds
    std::array<int, most_cores> allowed{};
    std::array<int, most_cores> users{};
    for (const int core : kernels::process_cores()) allowed.at(static_cast<std::size_t>(core)) = 1;
    MPI_Allreduce(allowed.data(), users.data(), most_cores, MPI_INT, MPI_SUM, machine_);
    int most = 1;
    for (std::size_t core = 0; core < allowed.size(); ++core)
      most = std::max(most, allowed[core] * users[core]);
    return most;
  }

 private:
  enum class Outcome { agreed, reported, differed, left };

  void sum_on_hosts(Tensor& narrow, Tensor& wide) {
    meet(Task::sum, narrow.size(), wide.size());
    const auto add_up = [&](auto* values, int count) {
      MPI_Allreduce(MPI_IN_PLACE, values, count, sizeof *values == 4 ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM,
                    ranks_);
    };
    in_pieces(narrow.mutable_data<float>(), narrow.size(), add_up);
    in_pieces(wide.mutable_data<double>(), wide.size(), add_up);
  }

  void sum_on_devices(Tensor& narrow, Tensor& wide) {
    if (narrow.device() != connected_) {
      meet(Task::connect);
      all_reduce_ = kernels::device_sums.connect(narrow.device(), rank_, size_,
                                                 [&](std::span<std::byte> bytes) { send({bytes}); });
      connected_ = narrow.device();
    }
    meet(Task::sum_on_devices, narrow.size(), wide.size());
    all_reduce_(narrow);
    all_reduce_(wide);
  }

  /// Exchanges the tasks. It allocates nothing, so a rank that is out of memory can still report that.
  void attend(Task task, Index floats = 0, Index doubles = 0) noexcept {
    if (outcome_ == Outcome::left) return;
    // All ranks have the same x if max(x) equals -max(-x), so one MPI_MAX checks it.
    const auto code = static_cast<Index>(task);
    const Index countdown = size_ - rank_;
    std::array<Index, 8> all{code,
                             -code,
                             floats,
                             -floats,
                             doubles,
                             -doubles,
                             task == Task::report ? countdown : 0,
                             task == Task::leave ? countdown : 0};
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, all.data(), all.size(), MPI_INT64_T, MPI_MAX, ranks_, &request);
    wait_for(request);

    const auto [reporter, leaver] = std::pair(all[6], all[7]);
    culprit_ = size_ - static_cast<int>(leaver > 0 ? leaver : reporter);
    if (leaver > 0) {
      outcome_ = Outcome::left;
    } else if (reporter > 0) {
      outcome_ = Outcome::reported;
      MPI_Bcast(message_.data(), message_size, MPI_CHAR, culprit_, ranks_);
    } else {
      outcome_ =
          all[0] == -all[1] && all[2] == -all[3] && all[4] == -all[5] ? Outcome::agreed : Outcome::differed;
    }
  }

  void meet(Task task, Index floats = 0, Index doubles = 0) {
    if (outcome_ != Outcome::left) require_permitted_thread();
    attend(task, floats, doubles);
    if (outcome_ == Outcome::left) fail("rank {} has ended its program; its output may say why", culprit_);
    if (outcome_ == Outcome::reported) fail("rank {}: {}", culprit_, message_.data());
    if (outcome_ == Outcome::differed)
      fail("the ranks are out of step; each must make the same calls, with the same model, data and options");
  }

  void report(std::string_view message) noexcept {
    if (outcome_ != Outcome::agreed) return;  // The last meeting was an error on every rank already
    message_[message.copy(message_.data(), message_size - 1)] = '\0';
    attend(Task::report);
  }

  /// Overwrites the buffers with those of rank 0.
  void send(const std::vector<std::span<std::byte>>& buffers) {
    meet(Task::broadcast);
    for (const std::span<std::byte> buffer : buffers) {
      in_pieces(buffer.data(), std::ssize(buffer),
                [&](std::byte* bytes, int count) { MPI_Bcast(bytes, count, MPI_BYTE, 0, ranks_); });
    }
  }

  static constexpr int message_size = 4096;

  MPI_Comm ranks_ = MPI_COMM_NULL;
  MPI_Comm machine_ = MPI_COMM_NULL;  // The ranks that share memory with this one
  int rank_ = 0;
  int size_ = 1;
  Outcome outcome_ = Outcome::agreed;  // Of the last meeting
  int culprit_ = 0;                    // The first rank that failed or left
  std::array<char, message_size> message_{};
  Device connected_;  // The one that `all_reduce_` serves
  kernels::AllReduce all_reduce_;
};

void finalize() {
  int ended = 0;
  MPI_Finalized(&ended);
  if (ended == 0 && is_main_thread()) MPI_Finalize();
}

/// Starts MPI, and ends it only at exit, so that main can print an error before the launcher kills the ranks.
/// MPI must end on the thread that started it, and only the main thread is sure to live that long. So if
/// another thread calls this, a thread of spool's own does both.
void start_mpi() {
  const auto init = [] {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  };
  static std::function<void()> end = finalize;
  if (gettid() == getpid()) {
    init();
  } else {
    const auto turns = std::make_shared<std::barrier<>>(2);
    std::thread([=] {
      init();
      turns->arrive_and_wait();  // started
      turns->arrive_and_wait();  // exiting
      finalize();
      turns->arrive_and_wait();  // ended
    }).detach();
    turns->arrive_and_wait();
    end = [=] {
      turns->arrive_and_wait();
      turns->arrive_and_wait();
    };
  }
  static const pid_t rank = getpid();
  std::atexit([] {
    if (getpid() == rank) end();  // a forked child is no rank
  });
}

/// If the default device is the first of its kind, each rank of a machine takes the next one.
void take_own_device(int rank_on_machine) {
  const Device common = default_device();
  if (common.is_cpu() || common.index() != 0) return;
  const DeviceMemory& kind = common.memory();
  set_default_device(fmt::format("{}:{}", kind.name, rank_on_machine % kind.device_count()));
}

/// The link is never destroyed, since MPI_Finalize still needs it.
Replicas join() {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (ended != 0) fail("world: the program has called MPI_Finalize, and MPI cannot start again");
  if (started == 0) start_mpi();
  require_permitted_thread();
  auto* const link = new MpiLink;

  // Whoever calls MPI_Finalize, it first deletes the attributes of MPI_COMM_SELF.
  const auto on_finalize = [](MPI_Comm, int, void* attribute, void*) {
    static_cast<MpiLink*>(attribute)->leave();
    return MPI_SUCCESS;
  };
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, link);

  const int neighbours = link->neighbours();
  const int chosen = kernels::process_threads();
  set_num_threads(0);
  set_num_threads(chosen == kernels::process_threads() ? std::max(1, chosen / neighbours) : chosen);
  if (thread_level() == MPI_THREAD_SINGLE) set_num_threads(1);
  take_own_device(link->rank_on_machine());
  return link->handle();
}

}  // namespace

Replicas world() {
  static const Replicas replicas = join();
  return replicas;
}

}  // namespace spool::distributed
