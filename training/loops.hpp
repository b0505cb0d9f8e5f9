#pragma once

// What the loops of fit, evaluate and predict share with each other and with the callbacks.

#include "spool/training/batches.hpp"
#include "spool/training/compiled.hpp"
#include "spool/training/progress.hpp"

namespace spool {

/// Refuses an option that is given and below 1.
inline void require_positive(std::string_view option, std::optional<Index> value) {
  if (value && *value < 1) fail("{} must be positive; received {}", option, *value);
}

inline void make_folder(std::string_view who, const std::filesystem::path& folder) {
  std::error_code error;
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (error) fail("{}: cannot make the folder {}: {}", who, folder.string(), error.message());
}

/// `data` in batches of `batch_size`. Giving a size for data that is batched already is an error.
inline Dataset in_batches(const Dataset& data, std::optional<Index> batch_size) {
  require_positive("batch_size", batch_size);
  if (batch_size && data.is_batched())
    fail("the Dataset is batched already, so leave out batch_size; received {}", *batch_size);
  return batch_size ? data.batch(*batch_size) : data;
}

/// The number of batches in `data`, but at most `limit`. Nothing if neither is known.
inline std::optional<Index> steps_within(const Dataset& data, std::optional<Index> limit) {
  require_positive("steps", limit);
  if (limit && data.steps()) return std::min(*limit, *data.steps());
  return limit ? limit : data.steps();
}

/// Runs the body of fit or evaluate. An error in it starts with `name`, and is thrown on every replica.
template <class Body>
auto run_loop(std::string_view name, const Model& model, const Replicas& replicas, const Body& body) {
  std::invoke_result_t<Body> result;
  replicas.together([&] {
    Compiled::of(model, name);
    result = in_context([&] { return name; }, body);
  });
  return result;
}

/// The logs over at most `steps` batches. `parts` gives this replica's part of each. Nothing if `stop_token`
/// of any replica ends it.
std::optional<Logs> evaluate_batches(const Model& model, Epoch parts, std::optional<Index> steps,
                                     const Replicas& replicas, const std::stop_token& stop_token,
                                     Progress& progress);

}  // namespace spool
