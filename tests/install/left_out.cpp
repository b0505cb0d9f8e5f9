// For a spool with no format but ONNX. It fails unless each other format's error names its option.

#include <fstream>
#include <spool/spool.hpp>

using namespace std::string_literals;

namespace {

int failures = 0;

void expect_named(const std::string& option, const std::function<void()>& action) {
  std::string message = "no error";
  try {
    action();
  } catch (const spool::Error& error) {
    message = error.what();
  }
  if (message.find("-DSPOOL_WITH_" + option + "=ON") != std::string::npos) return;
  fmt::print(stderr, "without {}: {}\n", option, message);
  ++failures;
}

std::string file_of(const std::string& name, const std::string& bytes) {
  std::ofstream(name, std::ios::binary) << bytes;
  return name;
}

}  // namespace

int main() {
  const spool::Sequential model{spool::layers::Input({1}), spool::layers::Dense(1)};
  expect_named("ZIP", [] { spool::load_model("lenet.keras"); });
  expect_named("ZIP", [&] { spool::save_npz("a.npz", {{"a", model.get_weights()[0]}}); });
  expect_named("HDF5", [&] { model.save_weights("a.weights.h5"); });
  expect_named("ISAL", [&] {
    const spool::Tensor x = spool::ops::ones({1, 1});
    model.compile({.loss = "mse"});
    model.fit(x, x, {.verbose = 0, .callbacks = {spool::callbacks::TensorBoard()}});
  });

  const std::string zeros(32, '\0');
  for (const auto& [option, start] : {std::pair("JPEG", "\xFF\xD8\xFF"s),
                                      {"PNG", "\x89PNG\r\n\x1a\n"s},
                                      {"TIFF", "II*\0"s},
                                      {"WEBP", "RIFF\0\0\0\0WEBP"s},
                                      {"BMP", "BM" + zeros.substr(0, 12) + "\x28"}}) {
    const std::string path = file_of("image", start + zeros);
    expect_named(option, [&] { spool::load_image(path); });
  }

  // ASCII needs no library.
  failures += spool::load_csv(file_of("a.csv", "a,b\n1,2\n")).numbers({"B"}).item() != 2;
  expect_named("UNICODE", [] { spool::load_csv(file_of("a.csv", "größe,b\n1,2\n")); });
  return failures;
}
