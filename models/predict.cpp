#include "spool/autograd/ops/shape.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/models/passes.hpp"

namespace spool {
namespace {

void require_one_output(const Model& model) {
  if (model.built() && model.outputs().size() != 1) {
    fail("predict: {} has {} outputs; use predict_all", model.base().title(), model.outputs().size());
  }
}

std::vector<Tensor> predict_rows(const Model& model, const Tensors& x, Index first, Index count) {
  std::vector<Tensor> inputs;
  inputs.reserve(x.size());
  for (const Tensor& input : x) inputs.push_back(input.rows(first, count));
  std::vector<Tensor> outputs = model.call(inputs);
  for (const Tensor& output : outputs) {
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

std::vector<Tensor> predict_tensors(const Model& model, const Tensors& x, const PredictOptions& options) {
  require_positive("batch_size", options.batch_size);
  require_positive("steps", options.steps);
  Index samples = Batch{x}.size();
  if (samples == 0) fail("there are no samples");
  const Index batch_size = std::min(options.batch_size.value_or(Dataset::default_batch_size), samples);
  const Index steps = std::min(options.steps.value_or(samples), ceil_div(samples, batch_size));
  samples = std::min(samples, steps * batch_size);

  Progress progress(options.verbose, "Predict", steps);
  std::vector<Tensor> outputs;
  for (Index first = 0; first < samples; first += batch_size) {
    const std::vector<Tensor> parts = predict_rows(model, x, first, std::min(batch_size, samples - first));
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (first == 0)
        outputs.push_back(Tensor::uninitialized(parts[i].shape().with(0, samples), parts[i].dtype()));
      store_rows(parts[i], outputs[i], first);
    }
    progress.advance();
  }
  progress.finish();
  return outputs;
}

std::vector<Tensor> predict_dataset(const Model& model, const Dataset& data, const PredictOptions& options) {
  const Dataset batched = in_batches(data, options.batch_size);
  Progress progress(options.verbose, "Predict", steps_within(batched, options.steps));
  std::vector<std::vector<Tensor>> parts;
  for (const Batch& batch : batched.epoch()) {
    const std::vector<Tensor> outputs =
        predict_tensors(model, batch.x, {.batch_size = batch.size(), .verbose = 0});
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
