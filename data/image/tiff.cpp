#include <tiffio.h>

#include <cstring>

#include "spool/data/image.hpp"
#include "spool/data/image/codecs.hpp"

namespace spool::detail {
namespace {

/// A TIFF in memory, open in libtiff. What the library reports is kept, not printed.
class TiffFile {
 public:
  explicit TiffFile(std::string_view bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, this);
    const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return 0; };
    const auto close = [](thandle_t) { return 0; };
    const auto size = [](thandle_t file) -> toff_t { return of(file).bytes_.size(); };
    tiff_.reset(
        TIFFClientOpenExt("", "r", this, read, write, seek, close, size, map, nullptr, options.get()));
    require(tiff_ != nullptr);
  }

  TIFF* get() const { return tiff_.get(); }
  Index size() const { return std::ssize(bytes_); }

  /// A tag of the current page, or its default, or else `absent`. `T` must be the type that libtiff gives it.
  template <class T>
  T tag(std::uint32_t number, T absent = 0) const {
    TIFFGetFieldDefaulted(get(), number, &absent);
    return absent;
  }

  void require(bool succeeded) const {
    if (!succeeded) fail("is a damaged, cut-off or unsupported TIFF ({})", reason_.data());
  }
  /// Runs a call that decodes pixels. Some decoders report a flaw, make pixels up and succeed.
  void decode(const auto& succeeds) {
    reason_[0] = '\0';
    require(succeeds() && reason_[0] == '\0');
  }

 private:
  static TiffFile& of(void* handle) { return *static_cast<TiffFile*>(handle); }

  static tmsize_t read(thandle_t handle, void* to, tmsize_t count) {
    TiffFile& file = of(handle);
    if (file.position_ >= file.bytes_.size()) return 0;
    const std::size_t copied =
        file.bytes_.copy(static_cast<char*>(to), static_cast<std::size_t>(count), file.position_);
    file.position_ += copied;
    return static_cast<tmsize_t>(copied);
  }
  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    TiffFile& file = of(handle);
    return file.position_ = offset + (origin == SEEK_CUR   ? file.position_
                                      : origin == SEEK_END ? file.bytes_.size()
                                                           : 0);
  }
  static int map(thandle_t handle, void** start, toff_t* size) {
    *start = const_cast<char*>(of(handle).bytes_.data());
    *size = of(handle).bytes_.size();
    return 1;
  }

  [[gnu::format(printf, 4, 0)]] static int on_error(TIFF* /*tiff*/, void* handle, const char* /*module*/,
                                                    const char* format, va_list arguments) {
    std::vsnprintf(of(handle).reason_.data(), of(handle).reason_.size(), format, arguments);
    return 1;  // which keeps it from the handlers of the process
  }
  /// Most warnings are of odd tags. Those of the JPEG and fax decoders are of lost pixels.
  [[gnu::format(printf, 4, 0)]] static int on_warning(TIFF* tiff, void* handle, const char* module,
                                                      const char* format, va_list arguments) {
    const std::string_view source = module != nullptr ? module : "";
    return source == "JPEGLib" || source.starts_with("Fax")
               ? on_error(tiff, handle, module, format, arguments)
               : 1;
  }

  std::string_view bytes_;
  toff_t position_ = 0;
  std::array<char, 256> reason_{};
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

/// Reading only the first page of a stack would lose the others unseen. Thumbnails and masks are no pages.
void require_one_page(const TiffFile& file) {
  const auto is_page = [&] {
    return (file.tag<std::uint32_t>(TIFFTAG_SUBFILETYPE) & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) == 0;
  };
  if (!is_page())
    fail("is a TIFF that starts with a thumbnail, as a camera's raw file does; convert it to PNG");
  constexpr int most_thumbnails = 64;
  for (int others = 0; TIFFLastDirectory(file.get()) == 0; ++others) {
    file.require(TIFFReadDirectory(file.get()) != 0);
    if (is_page() || others == most_thumbnails)
      fail("is a TIFF of several pages; save each as a file of its own");
  }
  if (TIFFCurrentDirectory(file.get()) != 0) file.require(TIFFSetDirectory(file.get(), 0) != 0);
}

/// How a page's samples are stored. They come in blocks: tiles, or strips of whole rows.
struct TiffPage {
  explicit TiffPage(const TiffFile& tiff) : file(tiff) {}

  const TiffFile& file;
  Index height = file.tag<std::uint32_t>(TIFFTAG_IMAGELENGTH);
  Index width = file.tag<std::uint32_t>(TIFFTAG_IMAGEWIDTH);
  Index channels = file.tag<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
  int bits = file.tag<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
  int colors = file.tag<std::uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISWHITE);
  int compression = file.tag<std::uint16_t>(TIFFTAG_COMPRESSION);
  Index planes = file.tag<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? channels : 1;
  bool is_tiled = TIFFIsTiled(file.get()) != 0;
  Index block_height = is_tiled ? file.tag<std::uint32_t>(TIFFTAG_TILELENGTH)
                                : std::min<Index>(height, file.tag<std::uint32_t>(TIFFTAG_ROWSPERSTRIP));
  Index block_width = is_tiled ? file.tag<std::uint32_t>(TIFFTAG_TILEWIDTH) : width;

  /// What the channel after the colours is said to be.
  int extra_channel() const {
    std::uint16_t count = 0;
    const std::uint16_t* kinds = nullptr;
    TIFFGetField(file.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return count > 0 ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }
};

void check_samples(const TiffPage& page) {
  const int format = page.file.tag<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
  if ((format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID) || page.bits < 1 || page.bits > 16 ||
      (page.bits < 8 && 8 % page.bits != 0)) {
    fail(
        "is a TIFF of {}-bit {} samples; save it with 8 or 16 unsigned "
        "bits, or as .npy",
        page.bits,
        format == SAMPLEFORMAT_IEEEFP ? "float"
        : format == SAMPLEFORMAT_UINT ? "unsigned"
                                      : "signed");
  }
  const auto is_picture = [&] {
    switch (page.colors) {
      case PHOTOMETRIC_MINISWHITE:
      case PHOTOMETRIC_MINISBLACK:
        return page.channels == 1 || (page.channels == 2 && page.extra_channel() != EXTRASAMPLE_UNSPECIFIED);
      case PHOTOMETRIC_RGB: return page.channels == 3 || page.channels == 4;
      case PHOTOMETRIC_PALETTE: return page.channels == 1 && page.bits <= 8;
      case PHOTOMETRIC_SEPARATED: return page.channels == 4 && page.bits == 8;
      case PHOTOMETRIC_YCBCR: return page.channels == 3 && page.bits == 8;
      default: return false;
    }
  };
  if (!is_picture()) {
    fail(
        "is a TIFF of {} channels of {} bits, in colour space {}; it must be grey or RGB with or without "
        "alpha, or a palette, CMYK or YCbCr of 8 bits. Save other arrays as .npy",
        page.channels, page.bits, page.colors);
  }
  if (page.file.tag<std::uint32_t>(TIFFTAG_IMAGEDEPTH) > 1)
    fail("is a TIFF of a volume; save each slice as a file");
}

void check_size(const TiffPage& page) {
  // No code of LZW stands for more than 4,096 bytes, and deflate and PackBits shrink less. Others have no
  // bound.
  constexpr std::array bounded{COMPRESSION_LZW, COMPRESSION_ADOBE_DEFLATE, COMPRESSION_DEFLATE,
                               COMPRESSION_PACKBITS};
  const Index ratio = page.compression == COMPRESSION_NONE                ? 1
                      : std::ranges::count(bounded, page.compression) > 0 ? 4096
                                                                          : max_image_pixels;
  const Index most =
      std::min(max_image_pixels, 8 * std::min(page.file.size(), Index{1} << 31) * ratio / page.bits);
  check_image_size(page.height, page.width, most);
  // Tiles reach past the edges, and are decoded whole.
  if (page.block_height < 1 || page.block_width < 1 ||
      round_up(page.height, page.block_height) > 2 * most / round_up(page.width, page.block_width))
    fail("is a damaged TIFF (it cannot hold tiles of {} by {} pixels)", page.block_height, page.block_width);
}

/// Copies `count` samples to places `stride` apart. libtiff has put those of 16 bits in the host's byte
/// order.
template <class T>
void unpack_samples(const std::uint8_t* from, int bits, Index count, T* to, Index stride) {
  if (bits == 8 && stride == 1) {
    std::copy_n(from, count, to);
  } else if (bits == 16) {
    for (Index i = 0; i < count; ++i) {
      std::uint16_t sample = 0;
      std::memcpy(&sample, from + 2 * i, 2);
      to[i * stride] = static_cast<T>(sample);
    }
  } else {
    std::uint32_t window = 0;
    for (int held = 0; count-- > 0; to += stride) {
      for (; held < bits; held += 8) window = window << 8 | *from++;
      held -= bits;
      *to = static_cast<T>(window >> held & ((1U << bits) - 1));
    }
  }
}

/// The page's numbers as they are stored.
template <class T>
Tensor read_samples(TiffFile& file, const TiffPage& page) {
  const Index together = page.channels / page.planes;
  const Index row_bytes = ceil_div(page.block_width * together * page.bits, 8);
  Tensor block = Tensor::uninitialized({page.block_height, row_bytes}, DType::uint8);
  Tensor samples = Tensor::uninitialized({page.height, page.width, page.channels}, dtype_of<T>);
  auto* from = block.mutable_data<std::uint8_t>();
  const auto read_block = page.is_tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
  std::uint32_t number = 0;
  for (Index plane = 0; plane < page.planes; ++plane) {
    for (Index top = 0; top < page.height; top += page.block_height) {
      for (Index left = 0; left < page.width; left += page.block_width) {
        const Index rows = std::min(page.block_height, page.height - top);
        file.decode([&] { return read_block(file.get(), number++, from, block.size()) >= rows * row_bytes; });
        T* to = samples.mutable_data<T>() + (top * page.width + left) * page.channels + plane;
        const Index count = std::min(page.block_width, page.width - left) * together;
        for (Index row = 0; row < rows; ++row)
          unpack_samples(from + row * row_bytes, page.bits, count, to + row * page.width * page.channels,
                         page.planes);
      }
    }
  }
  return samples;
}

/// For YCbCr, whose colours may have fewer samples than its brightness.
Tensor read_as_rgb(TiffFile& file, const TiffPage& page) {
  std::vector<std::uint32_t> packed(static_cast<std::size_t>(page.height * page.width));
  file.decode([&] {
    // Asked for the file's own orientation, libtiff flips nothing.
    return TIFFReadRGBAImageOriented(
               file.get(), static_cast<std::uint32_t>(page.width), static_cast<std::uint32_t>(page.height),
               packed.data(), file.tag<std::uint16_t>(TIFFTAG_ORIENTATION), /*stop at an error*/ 1) != 0;
  });
  Tensor rgb = Tensor::uninitialized({page.height, page.width, 3}, DType::uint8);
  auto* to = rgb.mutable_data<std::uint8_t>();
  for (const std::uint32_t pixel : packed) {
    for (const int shift : {0, 8, 16}) *to++ = static_cast<std::uint8_t>(pixel >> shift);
  }
  return rgb;
}

Palette palette_of(const TiffPage& page) {
  std::array<const std::uint16_t*, 3> levels{};
  page.file.require(TIFFGetField(page.file.get(), TIFFTAG_COLORMAP, levels.data(), &levels[1], &levels[2]) !=
                    0);
  Palette palette{};
  for (std::size_t index = 0; index < std::size_t{1} << page.bits; ++index) {
    for (std::size_t c = 0; c < 3; ++c) palette[index][c] = static_cast<std::uint8_t>(levels[c][index] >> 8);
  }
  return palette;
}

/// The samples from 0, which is black or full ink, to 255, and with their colours not multiplied by alpha.
template <class Stored, class Level>
Tensor levels_of(const Tensor& samples, const TiffPage& page) {
  const bool has_alpha = page.channels % 2 == 0 && page.colors != PHOTOMETRIC_SEPARATED;
  const bool is_negative = page.colors == PHOTOMETRIC_MINISWHITE || page.colors == PHOTOMETRIC_SEPARATED;
  const bool is_premultiplied = has_alpha && page.extra_channel() == EXTRASAMPLE_ASSOCALPHA;
  if (page.bits == 8 && !is_negative && !is_premultiplied) return samples;

  Tensor levels = Tensor::uninitialized(samples.shape(), dtype_of<Level>);
  const auto* from = samples.data<Stored>();
  auto* const begin = levels.mutable_data<Level>();
  auto* const end = begin + levels.size();
  const float per_level = static_cast<float>((1 << page.bits) - 1) / 255;
  const int gain = 255 / ((1 << page.bits) - 1);
  std::transform(from, from + levels.size(), begin, [=](Stored sample) {
    return std::is_integral_v<Level> ? static_cast<Level>(sample * gain)
                                     : static_cast<Level>(static_cast<float>(sample) / per_level);
  });
  const Index colors = page.channels - (has_alpha ? 1 : 0);
  for (Level* pixel = begin; (is_negative || is_premultiplied) && pixel != end; pixel += page.channels) {
    for (Level& level : std::span(pixel, static_cast<std::size_t>(colors))) {
      if (is_premultiplied && pixel[colors] > 0)
        level = static_cast<Level>(std::min(level, pixel[colors]) * 255 / pixel[colors]);
      if (is_negative) level = static_cast<Level>(255 - level);
    }
  }
  return levels;
}

Tensor read_pixels(TiffFile& file, const TiffPage& page, bool as_stored) {
  if (page.colors == PHOTOMETRIC_YCBCR) return read_as_rgb(file, page);
  if (page.bits > 8) {
    const Tensor samples = read_samples<std::int32_t>(file, page);
    return as_stored ? samples : levels_of<std::int32_t, float>(samples, page);
  }
  const Tensor samples = read_samples<std::uint8_t>(file, page);
  if (as_stored && page.colors != PHOTOMETRIC_SEPARATED) return samples;
  if (page.colors == PHOTOMETRIC_PALETTE) return colors_at(samples, palette_of(page));
  const Tensor levels = levels_of<std::uint8_t, std::uint8_t>(samples, page);
  return page.colors == PHOTOMETRIC_SEPARATED ? rgb_from_inks(levels) : levels;
}

std::optional<int> orientation_of(const TiffFile& file) {
  if (std::uint16_t code = 0; TIFFGetField(file.get(), TIFFTAG_ORIENTATION, &code) != 0)
    return as_orientation(code);
  std::uint32_t size = 0;
  const char* xmp = nullptr;
  TIFFGetField(file.get(), TIFFTAG_XMLPACKET, &size, &xmp);
  return orientation_in_xmp({xmp, size});
}

}  // namespace

DecodedImage decode_tiff(std::string_view file, bool as_stored) {
  TiffFile tiff(file);
  require_one_page(tiff);
  const TiffPage page(tiff);
  check_samples(page);
  check_size(page);
  return {read_pixels(tiff, page, as_stored), orientation_of(tiff)};
}

}  // namespace spool::detail
