#include "spool/io/keras/file_format.hpp"

#include <algorithm>
#include <map>

#include "spool/data/files/zip.hpp"
#include "spool/io/keras/hdf5.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

[[noreturn]] void refuse(const std::filesystem::path& path, std::string_view otherwise) {
  const std::map<std::string, std::string_view> formats{{".onnx", "ONNX"},
                                                        {".safetensors", "safetensors"},
                                                        {".pt", "PyTorch"},
                                                        {".pth", "PyTorch"},
                                                        {".tflite", "TensorFlow Lite"},
                                                        {".pb", "TensorFlow"},
                                                        {".npz", "NumPy"},
                                                        {".npy", "NumPy"}};
  const auto found = formats.find(lower_case(path.extension().string()));
  if (found == formats.end()) fail("{}", otherwise);
  fail(
      "is in the {} format, and spool reads models from .keras and .weights.h5 files only. Build the model, "
      "save its "
      "weights as NumPy arrays in Keras's order and shapes, then pass those from load_npz to set_weights",
      found->second);
}

}  // namespace

FileFormat format_of(const std::filesystem::path& path) {
  if (std::error_code unknown; std::filesystem::is_directory(path, unknown))
    fail(
        R"(is a folder, not a .keras file. Open it in the Keras that saved it, then call model.save("model.keras"))");
  std::string start(64, '\0');
  start.resize(static_cast<std::size_t>(open_file(path).read(start.data(), std::ssize(start))));
  if (start.starts_with(hdf5::signature)) return FileFormat::hdf5;
  if (start.empty()) fail("is empty");
  if (start.starts_with("version https://git-lfs"))
    fail("is only a Git LFS pointer; fetch the file with git lfs pull");
  if (!start.starts_with("PK"))
    refuse(path, "is neither a .keras file nor a .weights.h5 file, or its first bytes are damaged");
  if (std::ranges::count(ZipReader(path).names(), "config.json") == 0)
    refuse(path, "is a ZIP archive without the config.json of a .keras file");
  return FileFormat::keras;
}

}  // namespace spool
