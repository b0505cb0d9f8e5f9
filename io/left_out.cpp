// Stand-ins for the sources that the options of cmake/formats.cmake left out of this build.

#include <algorithm>

#include "spool/data/files/unicode.hpp"
#include "spool/data/files/zip.hpp"
#include "spool/data/image/codecs.hpp"
#include "spool/io/keras/hdf5.hpp"
#include "spool/io/onnx/wire.hpp"
#include "spool/io/tensorboard/checksum.hpp"
#include "spool/tensor/names.hpp"

namespace spool {
namespace {

[[noreturn, maybe_unused]] void needs(std::string_view option) {
  fail("needs a library that this build of spool leaves out; configure it with -DSPOOL_WITH_{}=ON", option);
}

}  // namespace

#if !SPOOL_WITH_HDF5
hdf5::Arrays hdf5::read(std::string) { needs("HDF5"); }
hdf5::Contents hdf5::read(std::string, const std::vector<std::string>&) { needs("HDF5"); }
std::string hdf5::write(const Arrays&) { needs("HDF5"); }
#endif

#if !SPOOL_WITH_ZIP
ZipReader::ZipReader(const Source&, ZipReaderOptions) { needs("ZIP"); }
ByteStream ZipReader::open(const std::string&) const { needs("ZIP"); }
std::string ZipReader::read(const std::string&, Index) const { needs("ZIP"); }
void write_zip(const Destination&, const std::vector<ZipEntry>&) { needs("ZIP"); }
#endif

#if !SPOOL_WITH_PROTOBUF
void onnx::Field::for_each_integer(const std::function<void(Index)>&) const { needs("PROTOBUF"); }
void onnx::for_each_field(std::string_view, const std::function<void(const Field&)>&) { needs("PROTOBUF"); }
onnx::Message& onnx::Message::integer(std::uint32_t, Index) { needs("PROTOBUF"); }
onnx::Message& onnx::Message::real(std::uint32_t, float) { needs("PROTOBUF"); }
onnx::Message& onnx::Message::real64(std::uint32_t, double) { needs("PROTOBUF"); }
void onnx::Message::start_field(std::uint32_t, std::size_t) { needs("PROTOBUF"); }
#endif

namespace detail {

#if !SPOOL_WITH_ISAL
std::uint32_t crc32c(std::string_view) { needs("ISAL"); }
#endif

#if !SPOOL_WITH_JPEG
DecodedImage decode_jpeg(std::string_view) { needs("JPEG"); }
std::string encode_jpeg(const Tensor&, int) { needs("JPEG"); }
#endif

#if !SPOOL_WITH_PNG
DecodedImage decode_png(std::string_view, bool) { needs("PNG"); }
std::string encode_png(const Tensor&) { needs("PNG"); }
#endif

#if !SPOOL_WITH_TIFF
DecodedImage decode_tiff(std::string_view, bool) { needs("TIFF"); }
#endif

#if !SPOOL_WITH_WEBP
DecodedImage decode_webp(std::string_view) { needs("WEBP"); }
#endif

#if !SPOOL_WITH_BMP
DecodedImage decode_bmp(std::string_view, bool) { needs("BMP"); }
#endif

#if !SPOOL_WITH_EXIF
std::optional<int> orientation_in_exif(std::string_view) { needs("EXIF"); }
#endif

#if !SPOOL_WITH_UNICODE
// ASCII needs no library.
static std::string ascii(std::string_view text) {
  if (std::ranges::any_of(text, [](unsigned char byte) { return byte > 127; })) needs("UNICODE");
  return std::string(text);
}
Utf8 to_utf8(std::string bytes, const std::string& encoding) {
  if (lower_case(encoding) != "utf-8") needs("UNICODE");
  return {ascii(bytes)};
}
std::string composed(std::string_view text) { return ascii(text); }
std::string case_folded(std::string_view text) { return lower_case(ascii(text)); }
std::vector<std::int32_t> code_points(std::string_view text) {
  const std::string bytes = ascii(text);
  return {bytes.begin(), bytes.end()};
}
int character_width(std::int32_t code) { return code >= ' ' ? 1 : 0; }
#endif

}  // namespace detail
}  // namespace spool
