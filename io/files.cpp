// Saving and loading a model: the choice among the formats.

#include "spool/io/keras/files.hpp"
#include "spool/data/files/read_file.hpp"
#include "spool/io/file_format.hpp"
#include "spool/io/onnx/onnx.hpp"
#include "spool/io/safetensors/weights.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

namespace fs = std::filesystem;

void expect_weights(const Model& model) {
  if (!model.built()) fail("{} has no weights until it has an Input or has seen data", model.base().title());
}

bool has_extension(const fs::path& path, std::string_view extension) {
  return lower_case(path.extension().string()) == extension;
}

void check_target(const Destination& destination, bool is_safetensors, const SaveOptions& options) {
  if (!options.dtype.empty() && !is_safetensors)
    fail(R"(only a .safetensors file takes a dtype; received "{}")", options.dtype);
  const std::optional<fs::path>& path = destination.path();
  if (std::error_code unknown; !options.overwrite && path && fs::exists(*path, unknown))
    fail("exists, and overwrite is false");
}

void save_as(FileFormat format, const Model& model, const Destination& destination,
             const SaveOptions& options) {
  check_target(destination, format == FileFormat::safetensors, options);
  expect_weights(model);
  switch (format) {
    case FileFormat::keras: return keras::save(model, destination);
    case FileFormat::hdf5: return keras::save_weights(model, destination);
    case FileFormat::safetensors: return safetensors::save_weights(model, destination, options.dtype);
    default: return onnx::save(model, destination);
  }
}

WeightsReport load_weights_from(const Source& source, const Model& model,
                                const LoadWeightsOptions& options) try {
  expect_weights(model);
  switch (format_of(source)) {
    case FileFormat::keras: return keras::load_archive_weights(model, source, options);
    case FileFormat::hdf5: return keras::load_h5_weights(model, source, options);
    case FileFormat::safetensors: return safetensors::load_weights(model, source, options);
    default: fail("is in the ONNX format, which holds a whole model; open it with load_model");
  }
} catch (...) {
  rethrow_naming(source.name());
}

Model load_model_from(const Source& source, const LoadOptions& options) try {
  const FileFormat format = format_of(source);
  if (format != FileFormat::onnx && !options.input_shapes.empty())
    fail("only an ONNX file takes input_shapes");
  switch (format) {
    case FileFormat::keras: return keras::load_archive(source, options);
    case FileFormat::hdf5: return keras::load_h5(source, options);
    case FileFormat::safetensors:
      fail("holds only weights; build the model or take it from spool::applications, then call load_weights");
    default: return onnx::load(source, options.input_shapes);
  }
} catch (...) {
  rethrow_naming(source.name());
}

}  // namespace

void Model::save(const fs::path& path, const SaveOptions& options) const try {
  const bool is_keras = path.string().ends_with(".keras");
  if (!is_keras && !has_extension(path, ".onnx"))
    fail(R"(the name must end in ".keras" or ".onnx". For the weights alone, call save_weights)");
  save_as(is_keras ? FileFormat::keras : FileFormat::onnx, *this, path, options);
} catch (...) {
  rethrow_naming(path);
}

void Model::save_weights(const fs::path& path, const SaveOptions& options) const try {
  const bool is_keras = path.string().ends_with(".weights.h5");
  if (!is_keras && !has_extension(path, ".safetensors"))
    fail(R"(the name must end in ".weights.h5" or ".safetensors")");
  save_as(is_keras ? FileFormat::hdf5 : FileFormat::safetensors, *this, path, options);
} catch (...) {
  rethrow_naming(path);
}

std::vector<std::byte> Model::save_to_memory(std::string_view extension, const SaveOptions& options) const {
  const auto format = parse_name<FileFormat>("save_to_memory: extension", extension,
                                             {{".keras", FileFormat::keras},
                                              {".onnx", FileFormat::onnx},
                                              {".weights.h5", FileFormat::hdf5},
                                              {".safetensors", FileFormat::safetensors}});
  std::vector<std::byte> bytes;
  const Destination destination(bytes);
  try {
    save_as(format, *this, destination, options);
  } catch (...) {
    rethrow_naming(destination.name());
  }
  return bytes;
}

WeightsReport Model::load_weights(const fs::path& path, const LoadWeightsOptions& options) const {
  return load_weights_from(path, *this, options);
}

WeightsReport Model::load_weights(std::span<const std::byte> bytes, const LoadWeightsOptions& options) const {
  return load_weights_from(bytes, *this, options);
}

Model load_model(const fs::path& path, const LoadOptions& options) { return load_model_from(path, options); }

Model load_model(std::span<const std::byte> bytes, const LoadOptions& options) {
  return load_model_from(bytes, options);
}

}  // namespace spool
