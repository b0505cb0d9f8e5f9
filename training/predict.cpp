#include <bit>

#include "spool/autograd/ops/shape.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/kernels/threads.hpp"
#include "spool/models/network.hpp"
#include "spool/training/loops.hpp"

namespace spool {
namespace {

void require_one_output(const Model& model) {
  if (model.built() && model.outputs().size() != 1) {
    fail("predict: {} has {} outputs; use predict_all", model.base().title(), model.outputs().size());
  }
}

void throw_if_cancelled(const PredictOptions& options) {
  if (options.stop_token.stop_requested()) throw Cancelled("predict: was cancelled by its stop_token");
}

/// The outputs for some rows, on the host.
std::vector<Tensor> predict_rows(const Model& model, Device device, const Tensors& x, Index first,
                                 Index count) {
  std::vector<Tensor> inputs;
  inputs.reserve(x.size());
  for (const Tensor& input : x) inputs.push_back(input.rows(first, count).to(device));
  std::vector<Tensor> outputs = model.call(inputs, {.training = false});
  for (Tensor& output : outputs) {
    if (!output.device().is_cpu()) output = output.to(Device());
    if (output.rank() == 0 || output.shape()[0] != count) {
      fail("an output must have a row for each of the batch's {} samples; it has shape {}", count,
           output.shape());
    }
  }
  return outputs;
}

void store_rows(const Tensor& part, Tensor& whole, Index first) {
  Tensor rows = whole.rows(first, part.shape()[0]);
  if (rows.shape() != part.shape() || rows.dtype() != part.dtype()) {
    fail("an output changed from shape {} to {} between batches", rows.shape(), part.shape());
  }
  std::ranges::copy(part.bytes(), rows.mutable_bytes().begin());
}

/// The elements in the largest value that one sample makes, as far as the graph knows them.
Index largest_value(const Graph& graph) {
  Index largest = 1;
  for (const Graph::Value& value : graph.values) {
    const Shape sample = value.shape.slice(1);
    if (std::ranges::count(sample, None) == 0) largest = std::max(largest, sample.size());
  }
  for (const Layer& layer : graph.layers) {
    if (const Network* nested = layer.as<Network>())
      largest = std::max(largest, largest_value(nested->graph()));
  }
  return largest;
}

/// How many samples a thread takes through the whole model: as many as stay in its cache, or enough to
/// make reading the largest weight worth while. It ignores the thread count, so that results do too.
Index samples_together(const Model& model, const Tensors& x, Index batch_size) {
  constexpr Index cached_elements = 64 << 10;
  Index room = cached_elements;
  for (const Variable& weight : model.weights()) room = std::max(room, weight.shape().size());
  const Index each = std::max(largest_value(model.as<Network>()->graph()), x[0].shape().slice(1).size());
  // A power of two shares evenly among most numbers of threads.
  const auto parts = static_cast<std::uint64_t>(ceil_div(batch_size * each, std::max(room, each)));
  return ceil_div(batch_size, static_cast<Index>(std::bit_floor(parts)));
}

std::vector<Tensor> predict_tensors(const Model& model, const Tensors& x, const PredictOptions& options) {
  require_positive("batch_size", options.batch_size);
  require_positive("steps", options.steps);
  Index samples = Batch{x}.size();
  if (samples == 0) fail("there are no samples");
  check_inputs(model, x);
  const Index batch_size = std::min(options.batch_size.value_or(Dataset::default_batch_size), samples);
  const Index steps = std::min(options.steps.value_or(samples), ceil_div(samples, batch_size));
  samples = std::min(samples, steps * batch_size);

  Progress progress(options.verbose, "Predict", steps);
  progress.show_only_if_slow();
  const Device device = model.device();
  if (!model.built()) predict_rows(model, device, x, 0, 1);
  const bool side_by_side = device.is_cpu() && model.is_samplewise();
  const Index together = side_by_side ? samples_together(model, x, batch_size) : batch_size;
  const Index tasks = ceil_div(samples, together);
  const Index wave = side_by_side ? 16 * num_threads() : 1;

  std::vector<Tensor> outputs;
  for (Index first_task = 0, steps_done = 0; first_task < tasks; first_task += wave) {
    std::vector<std::vector<Tensor>> parts(static_cast<std::size_t>(std::min(wave, tasks - first_task)));
    Index first = first_task * together;
    const auto predict_part = [&](Index i) {
      throw_if_cancelled(options);
      const Index start = first + i * together;
      parts.data()[i] = predict_rows(model, device, x, start, std::min(together, samples - start));
    };
    side_by_side ? kernels::for_each_task(std::ssize(parts), predict_part) : predict_part(0);

    for (const std::vector<Tensor>& part : parts) {
      for (std::size_t i = 0; i < part.size(); ++i) {
        if (first == 0)
          outputs.push_back(Tensor::uninitialized(part[i].shape().with(0, samples), part[i].dtype()));
        store_rows(part[i], outputs[i], first);
      }
      first += together;
    }
    for (; steps_done < std::min(steps, ceil_div(first, batch_size)); ++steps_done) progress.advance();
  }
  progress.finish();
  return outputs;
}

std::vector<Tensor> predict_dataset(const Model& model, const Dataset& data, const PredictOptions& options) {
  const Dataset batched = in_batches(data, options.batch_size);
  Progress progress(options.verbose, "Predict", steps_within(batched, options.steps));
  progress.show_only_if_slow();
  std::vector<std::vector<Tensor>> parts;
  for (const Batch& batch : batched.epoch()) {
    const std::vector<Tensor> outputs = predict_tensors(
        model, batch.x, {.batch_size = batch.size(), .verbose = 0, .stop_token = options.stop_token});
    parts.resize(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) parts[i].push_back(outputs[i]);
    progress.advance();
    if (std::ssize(parts[0]) == options.steps) break;
  }
  if (parts.empty()) fail("there are no samples");
  progress.finish();

  std::vector<Tensor> outputs;
  outputs.reserve(parts.size());
  for (const std::vector<Tensor>& each : parts) outputs.push_back(ops::concatenate(each));
  return outputs;
}

}  // namespace

std::vector<Tensor> Model::predict_all(const Tensors& x, const PredictOptions& options) const {
  const PauseRecording unseen;
  return in_context([] { return "predict"; }, [&] { return predict_tensors(*this, x, options); });
}

std::vector<Tensor> Model::predict_all(const Dataset& data, const PredictOptions& options) const {
  const PauseRecording unseen;
  return in_context([] { return "predict"; }, [&] { return predict_dataset(*this, data, options); });
}

Tensor Model::predict(const Tensors& x, const PredictOptions& options) const {
  require_one_output(*this);
  return predict_all(x, options)[0];
}

Tensor Model::predict(const Dataset& data, const PredictOptions& options) const {
  require_one_output(*this);
  return predict_all(data, options)[0];
}

Tensor Model::predict_on_batch(const Tensors& x) const {
  return predict(x, {.batch_size = max_elements, .verbose = 0});
}

}  // namespace spool
