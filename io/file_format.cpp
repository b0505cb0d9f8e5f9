#include "spool/io/file_format.hpp"

#include <algorithm>

#include "spool/data/files/zip.hpp"
#include "spool/io/keras/hdf5.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

using namespace std::string_view_literals;

/// The first bytes of ModelProto's fields 1 to 8 and 14, which may come in any order.
constexpr std::string_view onnx_field_tags = "\x08\x12\x1a\x22\x28\x32\x3a\x42\x72";

[[noreturn]] void refuse(std::string_view extension, std::string_view otherwise) {
  if (extension == ".pt" || extension == ".pth" || extension == ".bin" || extension == ".ckpt") {
    fail(
        "seems to be a PyTorch checkpoint, which is a Python pickle. In PyTorch, export the model with "
        "torch.onnx.export, or save its state_dict with safetensors.torch.save_file");
  }
  if (extension == ".tflite" || extension == ".pb")
    fail("is in a format of TensorFlow's. Save the model from Keras as .keras, or convert it to ONNX");
  if (extension == ".npz" || extension == ".npy") {
    fail(
        "is in the NumPy format. Build the model, then pass the arrays from load_npz to set_weights, in "
        "Keras's order and shapes");
  }
  fail("{}", otherwise);
}

}  // namespace

FileFormat format_of(const Source& source) {
  const std::filesystem::path path = source.path().value_or("");
  if (std::error_code unknown; std::filesystem::is_directory(path, unknown)) {
    fail(
        R"(is a folder, not a model's file. Name the file in it or, if it is a SavedModel, open it in the Keras )"
        R"(that saved it and call model.save("model.keras"))");
  }
  std::string start(64, '\0');
  start.resize(static_cast<std::size_t>(source.open().read(start.data(), std::ssize(start))));
  const std::string extension = lower_case(path.extension().string());
  if (start.starts_with(hdf5::signature)) return FileFormat::hdf5;
  if (start.empty()) fail("is empty");
  if (start.starts_with("version https://git-lfs"))
    fail("is only a Git LFS pointer; fetch the file with git lfs pull");
  if (extension == ".onnx") return FileFormat::onnx;
  // The upper half of a header's length, and the start of its JSON.
  if (extension == ".safetensors" || start.find("\0\0\0\0{"sv) == 4) return FileFormat::safetensors;
  if (!source.path() && onnx_field_tags.find(start[0]) != std::string_view::npos) return FileFormat::onnx;
  if (!start.starts_with("PK"))
    refuse(extension,
           "is neither a .keras file nor an .h5, .safetensors or .onnx file, or its first bytes are damaged");
  if (std::ranges::count(ZipReader(source).names(), "config.json") == 0)
    refuse(extension, "is a ZIP archive without the config.json of a .keras file");
  return FileFormat::keras;
}

}  // namespace spool
