// How the callback behaves in a run. tests/tensorboard/check.py has TensorBoard itself read what it writes.

#include "spool/io/tensorboard/tensorboard.hpp"

#include <sys/resource.h>

#include <csignal>
#include <map>
#include <set>

#include "spool/io/onnx/wire.hpp"
#include "spool/tensor/output.hpp"
#include "support/own_process.hpp"
#include "support/test_device.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

using callbacks::TensorBoard;
using Steps = std::vector<Index>;

/// The steps of each tag, through a folder's files in the order of their names.
std::map<std::string, Steps> logged_steps(const std::filesystem::path& folder) {
  std::map<std::string, Steps> steps;
  for (const auto& path : std::set<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
    const std::string file = read_file(path);
    for (std::string_view rest = file; !rest.empty();) {
      std::uint64_t length = 0;
      rest.copy(reinterpret_cast<char*>(&length), 8);
      REQUIRE(length + 16 <= rest.size());
      const auto field = [](std::string_view message, std::uint32_t number) {
        onnx::Field found;
        onnx::for_each_field(message,
                             [&](const onnx::Field& each) { found = each.number == number ? each : found; });
        return found;
      };
      const std::string_view event = rest.substr(12, length);
      const std::string tag = field(field(field(event, 5).bytes, 1).bytes, 1).text();
      if (!tag.empty()) steps[tag].push_back(field(event, 2).integer);
      rest.remove_prefix(length + 16);
    }
  }
  return steps;
}

/// Two batches an epoch.
void fit_line(const Model& model, FitOptions options) {
  options.batch_size = 1;
  options.verbose = 0;
  model.fit(column({1, 2}), column({2, 4}), options);
}

TEST_CASE("TensorBoard writes only figures and the graph by default") {
  const ScratchFolder folder;
  fit_line(line(0), {.epochs = 2, .callbacks = {TensorBoard(folder / "a/b")}});
  CHECK(logged_steps(folder / "a/b/train") ==
        std::map<std::string, Steps>{
            {"keras", {0}}, {"epoch_loss", {0, 1}}, {"epoch_mae", {0, 1}}, {"epoch_learning_rate", {0, 1}}});
  CHECK_FALSE(exists(folder / "a/b/validation"));
  CHECK(refuses([] { TensorBoard("logs", {.update_freq = "step"}); }, {"update_freq", "step", "batch"}));
  CHECK(refuses([] { TensorBoard("logs", {.update_freq = -1}); }, {"update_freq", "-1"}));
  CHECK(refuses([] { TensorBoard("logs", {.histogram_freq = -1}); }, {"histogram_freq", "-1"}));
  CHECK(refuses([&] { fit_line(line(0), {.callbacks = {TensorBoard(folder.write("file", ""))}}); },
                {"TensorBoard", "file/train"}));
}

TEST_CASE("TensorBoard's curves go on after a resume and from an initial_epoch") {
  const ScratchFolder folder;
  TensorBoard board(folder / "logs", {.update_freq = "batch"});
  callbacks::BackupAndRestore backup(folder / "backup", {.save_freq = 1});
  int batches = 0;
  callbacks::LambdaCallback crash({.on_train_batch_begin = [&](Index) {
    if (++batches == 4) fail("killed");
  }});
  CHECK(refuses([&] { fit_line(line(0), {.epochs = 3, .callbacks = {board, backup, crash}}); }, {"killed"}));
  fit_line(line(0), {.epochs = 3, .callbacks = {board, backup, crash}});
  fit_line(line(0), {.epochs = 4, .callbacks = {board}, .initial_epoch = 3});
  CHECK(logged_steps(folder / "logs/train")["batch_loss"] == Steps{1, 2, 3, 4, 5, 6, 7, 8});
  CHECK(logged_steps(folder / "logs/train")["epoch_loss"] == Steps{0, 1, 2, 3});
}

TEST_CASE("TensorBoard logs a model on a device that cannot be saved") {
  const ScratchFolder folder;
  const DefaultDevice device(test_device());
  const ActivationFunction unnamed(kernels::Pointwise{kernels::Function::tanh});
  const Sequential model{layers::Input({1}), layers::Dense(1, {.activation = unnamed, .name = "d"})};
  model.compile({.optimizer = "sgd", .loss = "mse"});
  std::string said;
  const Sink usual = set_sink([&](Severity, std::string_view message) { said += message; });
  CHECK_NOTHROW(fit_line(
      model, {.callbacks = {TensorBoard(folder.path(), {.histogram_freq = 1, .write_images = true})}}));
  set_sink(usual);
  CHECK(said.find("graph is left out") != std::string::npos);
  CHECK(logged_steps(folder / "train")["d/kernel/histogram"] == Steps{0});
  CHECK(logged_steps(folder / "train")["d/bias/image"] == Steps{0});
}

TEST_CASE("a full disk leaves an event file whole") {
  in_own_process([] {
    const ScratchFolder folder;
    SummaryWriter writer(folder.path());
    writer.scalar("a", 0, 0);
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit tight{300, usual.rlim_max};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tight);
    const Verdict refused = refuses(
        [&] {
          writer.histogram("a", column({1, 2}), 1);
        },
        {"cannot write", "tfevents"});
    setrlimit(RLIMIT_FSIZE, &usual);
    CHECK(refused);
    writer.scalar("a", 0, 2);
    CHECK(logged_steps(folder.path())["a"] == Steps{0, 2});
  });
}

}  // namespace
}  // namespace spool::test
