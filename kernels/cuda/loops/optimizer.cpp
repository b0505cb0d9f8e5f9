// Both kernels go over all of a model's tensors at once, from a table of them.

#include "spool/kernels/cuda/loops/fold.hpp"

namespace spool::kernels::cuda {
namespace {

/// An UpdateTarget, as the kernel reads it.
struct Target {
  struct Arrays {
    const void* gradient;
    Writable<void> weight;
    std::array<Writable<void>, max_slots> slots;
  };

  Index first_thread;
  Index size;
  bool is_wide;
  Update step;  ///< It is here because it changes, and a graph repeats its kernels' arguments
  double gradient_scale, shrink;
  Arrays arrays;
};

/// One weight's value in a slot, which a rule may go without.
template <class T>
struct Slot {
  T value;
  bool exists;
};

/// What the rule takes off a weight. It updates the slots.
template <class T>
SPOOL_GPU T descent(const Update& step, T gradient, Slot<T>& first, Slot<T>& second, Slot<T>& third) {
  const auto rate = static_cast<T>(step.rate);
  const auto momentum = static_cast<T>(step.momentum);
  const auto epsilon = static_cast<T>(step.epsilon);
  const auto average = [](Slot<T>& mean, T value, double decay) {
    return mean.value += (value - mean.value) * static_cast<T>(1 - decay);
  };
  switch (step.rule) {
    case UpdateRule::sgd:
    case UpdateRule::nesterov:
      if (!first.exists) return gradient * rate;
      first.value = first.value * momentum - gradient * rate;
      return step.rule == UpdateRule::nesterov ? gradient * rate - first.value * momentum : -first.value;
    case UpdateRule::adam: {
      T square = average(second, gradient * gradient, step.rho);
      if (third.exists) square = third.value = std::max(third.value, square);
      const T mean = average(first, gradient, step.momentum);
      return (mean * rate + gradient * static_cast<T>(step.gradient_rate)) / (std::sqrt(square) + epsilon);
    }
    case UpdateRule::adamax:
      second.value = std::max(second.value * static_cast<T>(step.rho), std::abs(gradient));
      return average(first, gradient, step.momentum) * rate / (second.value + epsilon);
    case UpdateRule::lion: {
      Slot<T> copy = first;
      const T direction = average(copy, gradient, step.momentum);
      average(first, gradient, step.rho);
      return direction > 0 ? rate : direction < 0 ? -rate : 0;
    }
    case UpdateRule::rmsprop: {
      T variance = average(first, gradient * gradient, step.rho);
      if (third.exists) {
        const T mean = average(third, gradient, step.rho);
        variance = std::max(variance - mean * mean, T(0));
      }
      const T plain = gradient * rate / std::sqrt(variance + epsilon);
      return !second.exists ? plain : second.value = second.value * momentum + plain;
    }
    case UpdateRule::adagrad:
      return gradient * rate / std::sqrt((first.value += gradient * gradient) + epsilon);
    case UpdateRule::adadelta: break;
  }
  const T delta = gradient / std::sqrt(average(first, gradient * gradient, step.rho) + epsilon) *
                  std::sqrt(second.value + epsilon);
  average(second, delta * delta, step.rho);
  return delta * rate;
}

template <class T>
SPOOL_GPU void update_columns(const Target& target, Columns columns) {
  const auto load = [&](const void* array) {
    return columns.map([&](Index i) { return array != nullptr ? static_cast<const T*>(array)[i] : 0; });
  };
  const auto& [first, second, third] = target.arrays.slots;
  const Quad<T> gradients = load(target.arrays.gradient);
  Quad<T> weights = load(target.arrays.weight.get());
  std::array slots{load(first.get()), load(second.get()), load(third.get())};
  const auto clip = static_cast<T>(target.step.clip);
  for (std::size_t k = 0; k < 4; ++k) {
    std::array<Slot<T>, max_slots> own{};
    for (std::size_t i = 0; i < max_slots; ++i) own[i] = {slots[i][k], bool(target.arrays.slots[i])};
    const T scaled = gradients[k] * static_cast<T>(target.gradient_scale);
    const T change = descent(target.step, std::min(std::max(scaled, -clip), clip), own[0], own[1], own[2]);
    weights[k] = weights[k] - weights[k] * static_cast<T>(target.shrink) - change;
    for (std::size_t i = 0; i < max_slots; ++i) slots[i][k] = own[i].value;
  }
  columns.store(static_cast<T*>(target.arrays.weight.get()), weights);
  for (std::size_t i = 0; i < max_slots; ++i) {
    if (target.arrays.slots[i]) columns.store(static_cast<T*>(target.arrays.slots[i].get()), slots[i]);
  }
}

/// A part of a tensor.
struct Chunk {
  SPOOL_GPU double operator[](Index i) const {
    if (i >= size) return 0;
    return is_wide ? static_cast<const double*>(values)[i] : static_cast<const float*>(values)[i];
  }

  const void* values;
  Index size;
  bool is_wide;
};

/// Room for update's table. An optimizer may call update several times, and must not run out of memory
/// between the calls.
struct TableRoom {
  static constexpr Index size = 4096;
  explicit TableRoom(Device device) : targets(device, size) {}

  DeviceArray<Target> targets;
};

void* address_of(const Tensor* tensor) { return tensor != nullptr ? tensor->address() : nullptr; }

}  // namespace

// There is one launch, so every weight changes, or none.
void update(const Update& step, std::span<const UpdateTarget> targets) {
  std::vector<Target> list;
  Index threads = 0;
  for (const UpdateTarget& target : targets) {
    const Tensor& gradient = *target.gradient;
    const auto& [first, second, third] = target.slots;
    list.push_back({threads,
                    gradient.size(),
                    gradient.dtype() == DType::float64,
                    step,
                    target.gradient_scale,
                    target.shrink,
                    {gradient.address(),
                     address_of(target.weight),
                     {address_of(first), address_of(second), address_of(third)}}});
    threads += ceil_div(gradient.size(), 4);
  }
  const Device device = targets[0].gradient->device();
  const Index count = std::ssize(list);
  const DeviceArray<Target> table =
      count <= TableRoom::size ? state_of<TableRoom>(device).targets : DeviceArray<Target>(device, count);
  const auto lock = use(device);  // until the launch is queued, since threads share the room
  cuda::copy(device, table.writable().get(), Device(), list.data(), list.size() * sizeof(Target));
  for (const Target& target : list) queue_of(device).describe(target.arrays);
  const Target* all = table.data();
  for_each(device, threads, [=] SPOOL_GPU(Index i) {
    const Target* found = all;  // Bisects for the last that starts at or before i
    for (Index left = count; left > 1; left -= left / 2) {
      if (found[left / 2].first_thread <= i) found += left / 2;
    }
    const Target target = *found;
    const Columns columns{i - target.first_thread, ceil_div(target.size, 4), target.size};
    target.is_wide ? update_columns<double>(target, columns) : update_columns<float>(target, columns);
  });
}

// The tensors are cut into chunks, so that a large one is shared among as many threads as its size needs.
Tensor squared_norms(std::span<const Tensor> tensors) {
  Device device;
  Index total = 0;
  for (const Tensor& x : tensors) {
    if (x.defined()) device = x.device();
    if (x.size() > 0) visit_float("optimizer", x.dtype(), [](auto) {});
    total += x.size();
  }
  const Index length = std::max<Index>(total / 1024, 2048);
  std::vector<Chunk> chunks;
  std::vector<Index> starts{0};  // of each tensor's chunks
  Index most = 0;
  for (const Tensor& x : tensors) {
    const bool is_wide = x.dtype() == DType::float64;
    for (Index first = 0; first < x.size(); first += length) {
      const std::byte* values = static_cast<const std::byte*>(x.address()) + first * (is_wide ? 8 : 4);
      chunks.push_back({values, std::min(length, x.size() - first), is_wide});
    }
    most = std::max(most, std::ssize(chunks) - starts.back());
    starts.push_back(std::ssize(chunks));
  }

  const DeviceArray<Chunk> chunk_table(device, chunks);
  const DeviceArray<Index> start_table(device, starts);
  const DeviceArray<double> shares(device, std::ssize(chunks));
  Tensor result = Tensor::uninitialized({std::ssize(tensors)}, DType::float64, device);
  const Chunk* chunk = chunk_table.data();
  const Index* start = start_table.data();
  const Writable<double> share = shares.writable();
  const Writable<double> norm = writable<double>(result);
  const auto lock = use(device);  // so that the description goes with the next launch
  for (const Tensor& x : tensors) queue_of(device).describe(x.address());
  fold<Sums>(
      device, {{std::ssize(chunks), length}, 1},
      [=] SPOOL_GPU(Index i, Index k, Index) { return Sums{chunk[i][k] * chunk[i][k]}; },
      [=] SPOOL_GPU(Index i, Sums sums) { share[i] = sums.first; });
  fold<Sums>(
      device, {{result.size(), most}, 1},
      [=] SPOOL_GPU(Index i, Index k, Index) {
        return Sums{start[i] + k < start[i + 1] ? share[start[i] + k] : 0};
      },
      [=] SPOOL_GPU(Index i, Sums sums) { norm[i] = sums.first; });
  return result;
}

}  // namespace spool::kernels::cuda
