// Files in memory are read and written as files on disk are.

#include <algorithm>

#include "spool/io/safetensors/safetensors.hpp"
#include "spool/tensor/output.hpp"
#include "support/training.hpp"

namespace spool::test {
namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<std::byte>;

Bytes bytes_in(std::string_view text) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

std::string text_in(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The weights that `load` gives, or its error without the name of the file.
std::pair<std::vector<Tensor>, std::string> outcome_of(const std::string& name,
                                                       const std::function<Model()>& load) try {
  return {load().get_weights(), ""};
} catch (const Error& error) {
  const std::string message = error.what();
  CHECK(message.starts_with(name + ": "));
  return {{}, message.substr(name.size())};
}

Model trained_classifier() {
  Model model = classifier();
  model.fit(images(8), labels(8), {.verbose = 0});
  return model;
}

}  // namespace

TEST_CASE("a model saved to memory opens from memory and from a file, and keeps nothing of the bytes") {
  const Model model = trained_classifier();
  const ScratchFolder folder;
  for (const std::string extension : {".keras", ".onnx"}) {
    INFO(extension);
    Bytes bytes = model.save_to_memory(extension);
    const Model from_file = load_model(folder.write("model" + extension, text_in(bytes)));
    const Model from_memory = load_model(bytes);
    std::ranges::fill(bytes, std::byte{0xFF});
    for (const Model& loaded : {from_file, from_memory}) {
      CHECK(close(loaded.predict(images(3)), model.predict(images(3)), 1e-5));
      if (extension == ".keras") CHECK(identical(state_of(loaded), state_of(model)));
    }
  }
}

TEST_CASE("weights go through memory in each format") {
  const Model model = trained_classifier();
  for (const std::string extension : {".keras", ".weights.h5", ".safetensors"}) {
    INFO(extension);
    const Model other = classifier();
    CHECK(other.load_weights(model.save_to_memory(extension), {.optimizer = extension != ".safetensors"})
              .all_matched());
    CHECK(identical(other.get_weights(), model.get_weights()));
    CHECK(other.optimizer().steps() == (extension == ".safetensors" ? 0 : 1));
  }
  const ScratchFolder folder;
  model.save_weights(folder / "half.safetensors", {.dtype = "float16"});
  CHECK(text_in(model.save_to_memory(".safetensors", {.dtype = "float16"})) ==
        read_file(folder / "half.safetensors"));

  const Bytes bytes = save_safetensors_to_memory({{"a", tensor({2}, {1, -2})}}, {.metadata = {{"by", "me"}}});
  CHECK(close(load_safetensors(bytes).at("a"), {1, -2}));
  CHECK(load_safetensors_metadata(bytes).at("by") == "me");
}

TEST_CASE("other programs' files give the same weights or the same error from memory") {
  const Sink before = set_sink([](Severity, std::string_view) {});
  int opened = 0;
  for (const fs::path path : {"older.h5", "keras-2/graph.h5", "keras-2/chain.keras", "sequences.keras",
                              "link.weights.h5", "external.weights.h5", "hollow.weights.h5"}) {
    const std::string whole = read_file("io/fixtures" / path);
    for (const std::string& content : {whole, whole.substr(0, whole.size() / 2), std::string()}) {
      INFO(path.string(), ", ", content.size(), " bytes");
      const ScratchFolder folder;
      const fs::path file = folder.write(path.string(), content);
      const auto on_disk = outcome_of(file.string(), [&] { return load_model(file); });
      const auto in_memory = outcome_of("the file in memory", [&] { return load_model(bytes_in(content)); });
      CHECK(in_memory.second == on_disk.second);
      CHECK(identical(in_memory.first, on_disk.first));
      opened += on_disk.second.empty() ? 1 : 0;
    }
  }
  set_sink(before);
  CHECK(opened >= 3);
}

TEST_CASE("what memory cannot do is refused by name") {
  const Model model = classifier();
  CHECK(refuses([&] { model.save_to_memory(".h5"); }, {"save_to_memory", ".h5", ".weights.h5"}));
  CHECK(refuses([&] { model.save_to_memory(".onnx", {.dtype = "float16"}); }, {"only a .safetensors"}));
  CHECK(refuses([] { Sequential{layers::Dense(1)}.save_to_memory(".keras"); }, {"no weights"}));
  CHECK(refuses([&] { load_model(model.save_to_memory(".safetensors")); }, {"in memory", "only weights"}));
  CHECK(refuses([&] { model.load_weights(model.save_to_memory(".onnx")); }, {"ONNX", "load_model"}));
  CHECK(refuses([] { load_model(bytes_in("model.keras")); }, {"in memory", "is neither"}));
  for (const char* extension : {".keras", ".onnx", ".weights.h5", ".safetensors"}) {
    const Bytes whole = model.save_to_memory(extension);
    const Bytes half(whole.begin(), whole.begin() + std::ssize(whole) / 2);
    CHECK(refuses(
        [&] { extension == std::string(".onnx") ? void(load_model(half)) : void(model.load_weights(half)); },
        {"in memory", "cut short"}));
  }
}

}  // namespace spool::test
