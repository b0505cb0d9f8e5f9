#include <libexif/exif-data.h>

#include "spool/data/image/codecs.hpp"

namespace spool::detail {

std::optional<int> orientation_in_exif(std::string_view block) {
  if (block.starts_with(exif_signature)) block.remove_prefix(exif_signature.size());
  const std::string data = std::string(exif_signature).append(block);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(exif_data_new(), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  exif_data_unset_option(exif.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(exif.get(), reinterpret_cast<const unsigned char*>(data.data()),
                      static_cast<unsigned>(data.size()));
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->data == nullptr || entry->size < 2) return std::nullopt;
  const ExifByteOrder order = exif_data_get_byte_order(exif.get());
  return as_orientation(entry->size == 4 ? exif_get_long(entry->data, order)
                                         : exif_get_short(entry->data, order));
}

}  // namespace spool::detail
