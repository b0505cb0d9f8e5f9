#pragma once

// The training runs whose files each release left in fixtures/spool-VERSION. fixtures/make_released.py
// repeats them in Keras.

#include <cmath>

#include "spool/spool.hpp"
#include "support/training.hpp"

namespace spool::test::released {

/// Element i is sin(phase + i) / 2.
inline Tensor wave(const Shape& shape, double phase) {
  std::vector<double> values(static_cast<std::size_t>(shape.size()));
  for (double& value : values) value = std::sin(phase++) / 2;
  return tensor(shape, values);
}

inline Tensor x() { return wave({6, 6, 6, 1}, 100); }
inline Tensor y() { return tensor({6}, {0, 1, 2, 2, 1, 0}, DType::int32); }

/// It has a shared layer, a nested model and an operator. Its dropout draws a mask, but is too rare to drop.
inline Model model() {
  using namespace layers;
  const Input image({6, 6, 1});
  const Sequential features{Conv2D(4, 3, {.use_bias = false}), BatchNormalization(), AveragePooling2D(2),
                            Flatten(), Dropout(1e-9, {.seed = 7})};
  const Dense shared(16, {.activation = "tanh"});
  const SymbolicTensor hidden = shared(features(image));
  Model made(image, Dense(3, {.activation = "softmax"})(shared(hidden) + hidden));
  made.compile({.optimizer = optim::Adam({.learning_rate = 0.01, .epsilon = 1e-3}),
                .loss = "sparse_categorical_crossentropy",
                .metrics = {"accuracy"}});
  return made;
}

/// Three steps for each sample. 0 is padding.
inline Tensor tokens() {
  return tensor({6, 3}, {1, 2, 3, 4, 1, 0, 2, 0, 0, 3, 3, 4, 4, 2, 0, 1, 4, 2}, DType::int32);
}

/// What 0.3.0 added: masks, recurrence, attention, ops between layers, a dtype policy and Nadam. The policy
/// is that of a layer without products, so every processor gives the same numbers.
inline Model sequence_model() {
  using namespace layers;
  const Input words({3}, {.dtype = DType::int32});
  const SymbolicTensor steps = Embedding(5, 3, {.mask_zero = true})(words);
  const LayerNormalization norm;
  norm.set_dtype_policy("mixed_bfloat16");
  const SymbolicTensor attended = norm(MultiHeadAttention(2, 2)({steps, steps}));
  const SymbolicTensor pooled =
      ops::mean(ops::tanh(LSTM(4, {.return_sequences = true})(attended)) * 0.5, {1});
  Model made(words, Dense(3, {.activation = "softmax"})(Dropout(1e-9, {.seed = 7})(pooled)));
  made.compile({.optimizer = optim::Nadam({.learning_rate = 0.01, .epsilon = 1e-3}),
                .loss = "sparse_categorical_crossentropy",
                .metrics = {"accuracy"}});
  return made;
}

/// No epoch counts as better than the first, so the callbacks' counters decide the rates and the end.
inline History train(const Model& model, const Tensor& inputs, const std::filesystem::path& backup,
                     Callback& watcher) {
  using namespace callbacks;
  return model.fit(
      inputs, y(),
      {.batch_size = 2,
       .epochs = 9,
       .verbose = 0,
       .callbacks = {watcher, ReduceLROnPlateau({.monitor = "loss", .patience = 2, .min_delta = 99}),
                     EarlyStopping({.monitor = "loss", .min_delta = 99, .patience = 4}),
                     BackupAndRestore(backup, {.save_freq = 1})},
       .shuffle = false});
}

}  // namespace spool::test::released
