// The callbacks that write models and logs.

#include <fmt/args.h>

#include <fstream>
#include <set>

#include "spool/data/files/atomic_file.hpp"
#include "spool/training/callbacks/callbacks.hpp"
#include "spool/training/loops.hpp"
#include "spool/training/training_run.hpp"

namespace spool::callbacks {
namespace {

namespace fs = std::filesystem;

fs::path fill_in(const std::string& pattern, int epoch, Index batch, const Logs& logs) {
  fmt::dynamic_format_arg_store<fmt::format_context> figures;
  figures.push_back(fmt::arg("epoch", epoch + 1));
  figures.push_back(fmt::arg("batch", batch + 1));
  for (const auto& [name, value] : logs) figures.push_back(fmt::arg(name.c_str(), value));
  try {
    return fmt::vformat(pattern, figures);
  } catch (const fmt::format_error& error) {
    fail(R"(ModelCheckpoint: cannot fill in "{}": {}. It may name epoch, batch and the logs ({}))", pattern,
         error.what(), logs);
  }
}

/// A CSV cell: quoted where needed, and such that a spreadsheet cannot take it for a formula.
std::string csv_text(std::string text, std::string_view separator) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, 1, '\'');
  if (text.find_first_of("\"\r\n") == std::string::npos && text.find(separator) == std::string::npos)
    return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace

ModelCheckpoint::ModelCheckpoint(const fs::path& filepath, const ModelCheckpointOptions& options)
    : Monitor("ModelCheckpoint", options.monitor, options.mode, 0),
      pattern_(filepath.string()),
      options_(options) {
  const std::string_view ending = options.save_weights_only ? ".weights.h5" : ".keras";
  if (!pattern_.ends_with(ending)) {
    fail(R"(ModelCheckpoint: with save_weights_only = {}, filepath must end in "{}"; received "{}")",
         options.save_weights_only, ending, pattern_);
  }
  require_positive("ModelCheckpoint: save_freq", options.save_freq);
  set_best(options.initial_value_threshold.value_or(NAN));
}

void ModelCheckpoint::on_train_begin() {
  if (options_.save_best_only) Monitor::on_train_begin();
}

void ModelCheckpoint::on_train_batch_end(Index batch, const Logs& logs) {
  last_batch_ = batch;
  if (options_.save_freq && run().steps_taken % *options_.save_freq == 0) save(run().epoch, logs);
}

void ModelCheckpoint::on_epoch_end(int epoch, Logs& logs) {
  if (!options_.save_freq) save(epoch, logs);
}

void ModelCheckpoint::save(int epoch, const Logs& logs) {
  const double value = options_.save_best_only ? value_in(logs).value_or(NAN) : NAN;
  if (options_.save_best_only && !beats(value, best())) return;
  const fs::path path = fill_in(pattern_, epoch, last_batch_, logs);
  if (run().leads()) {
    make_folder("ModelCheckpoint", path.parent_path());
    options_.save_weights_only ? model().save_weights(path) : model().save(path);
  }
  set_best(value);
  run().say(options_.verbose, "Epoch {}: saved {}", epoch + 1, path.string());
}

void ModelCheckpoint::list_state(SavedState& state) {
  Monitor::list_state(state);
  state("last_batch", last_batch_);
}

CSVLogger::CSVLogger(fs::path filename, CSVLoggerOptions options)
    : path_(std::move(filename)), options_(std::move(options)) {
  if (options_.separator.size() != 1 || options_.separator.find_first_of(",;|\t ") != 0) {
    fail(R"(CSVLogger: separator must be a comma, semicolon, bar, tab or space; received "{}")",
         options_.separator);
  }
}

// The file is not cut to `bytes_` until a row is ready: a run that resumes first must find its earlier rows.
void CSVLogger::on_train_begin() {
  if (!run().leads()) return;
  make_folder("CSVLogger", path_.parent_path());
  if (!std::ofstream(path_, std::ios::app) || !fs::is_regular_file(path_)) {
    fail("CSVLogger: cannot write the file {}", path_.string());
  }
  bytes_ = options_.append ? fs::file_size(path_) : 0;
  rows_.clear();
}

void CSVLogger::on_epoch_end(int epoch, Logs& logs) {
  if (!run().leads()) return;
  std::set<std::string> columns;
  for (const auto& [name, value] : logs) columns.insert(name);
  if (run().validates()) {
    for (const auto& [name, value] : model().compiled()->logs()) columns.insert("val_" + name);
  }
  std::string header = "epoch";
  std::string row = fmt::to_string(epoch);
  for (const std::string& name : columns) {
    header += options_.separator + csv_text(name, options_.separator);
    row += options_.separator + (logs.contains(name) ? fmt::to_string(logs[name]) : "NA");
  }

  std::error_code error;
  const std::uint64_t size = fs::is_regular_file(path_, error) ? fs::file_size(path_) : 0;
  std::string unwritten = row + '\n';
  if (size <
      bytes_) {  // A resumed run finds that its rows are gone, as when an earlier fit wrote the file anew
    bytes_ = std::min(size, bytes_ - std::min<std::uint64_t>(bytes_, rows_.size()));
    unwritten.insert(0, std::exchange(rows_, {}));
  }
  if (bytes_ > 0) {
    std::string found(header.size() + 1, '\0');
    std::ifstream(path_, std::ios::binary).read(found.data(), std::ssize(found));
    if (found != header + '\n' && found != header + '\r') {
      fail("CSVLogger: {} has other columns than {}; use a new file", path_.string(), header);
    }
  }
  const std::string text = (bytes_ == 0 ? header + '\n' : "") + unwritten;
  if (bytes_ == 0) {
    write_file(path_, text);
  } else {
    fs::resize_file(path_, bytes_, error);
    if (!(std::ofstream(path_, std::ios::app | std::ios::binary) << text << std::flush)) {
      fs::resize_file(path_, bytes_, error);  // Part of a row would pass for a whole one
      fail("CSVLogger: cannot write the file {}", path_.string());
    }
  }
  bytes_ += text.size();
  rows_ += unwritten;
}

void CSVLogger::list_state(SavedState& state) {
  state("bytes", bytes_);
  state("rows", rows_);
}

}  // namespace spool::callbacks
