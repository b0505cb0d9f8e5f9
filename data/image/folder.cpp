#include "spool/data/image/folder.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "spool/data/files/read_file.hpp"
#include "spool/data/image/codecs.hpp"
#include "spool/tensor/names.hpp"
#include "spool/tensor/output.hpp"

namespace spool::detail {
namespace {

namespace fs = std::filesystem;

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), text) != choices.end();
}

std::string extension_of(const fs::path& path) { return lower_case(path.extension().native()); }

std::string first_bytes(const fs::path& path) {
  if (!fs::is_regular_file(path)) return {};
  std::string bytes(512, '\0');
  bytes.resize(static_cast<std::size_t>(open_file(path).read(bytes.data(), std::ssize(bytes))));
  return bytes;
}

/// A file that is named as an image counts unopened: if it is none, loading it says so.
bool is_image(const fs::path& path) {
  if (is_one_of(extension_of(path), {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"})) return true;
  return image_format_of(first_bytes(path)).has_value();
}

/// Whether a file is surely no picture in any format: notes, labels, scripts or a file manager's records.
bool is_notes(const fs::path& path) {
  if (path.filename() == "Icon\r") return true;
  if (path.has_extension()) {
    return is_one_of(extension_of(path),
                     {".aae",  ".cfg",   ".csv", ".db",  ".htm", ".html", ".identifier", ".ini", ".ipynb",
                      ".json", ".jsonl", ".log", ".md",  ".md5", ".py",   ".rst",        ".sh",  ".toml",
                      ".tsv",  ".txt",   ".url", ".xml", ".xmp", ".yaml", ".yml"});
  }
  const std::string start = first_bytes(path);
  const auto is_text = [](unsigned char byte) { return byte >= ' ' || (byte >= '\t' && byte <= '\r'); };
  const bool is_netpbm = start.size() > 1 && start[0] == 'P' && start[1] >= '1' && start[1] <= '7';
  // Other pictures that are written as text: SVG, PostScript and PDF, XPM, and FITS.
  const bool is_picture = is_netpbm || start.find_first_of("<%/") == 0 || start.starts_with("SIMPLE  =");
  return !start.empty() && std::all_of(start.begin(), start.end(), is_text) && !is_picture;
}

/// A folder's entries by name, without what file managers, archivers and notebooks leave behind.
std::vector<fs::directory_entry> visible_entries(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || is_one_of(name, {"__MACOSX", "@eaDir"})) continue;
    if (entry.is_symlink() && !entry.exists()) fail("{}: is a link to nothing", entry.path().string());
    entries.push_back(entry);
  }
  std::sort(entries.begin(), entries.end(),
            [](const auto& a, const auto& b) { return a.path().native() < b.path().native(); });
  return entries;
}

void add_images(const fs::path& folder, std::set<fs::path>& visited, std::vector<std::string>& paths) {
  if (!visited.insert(fs::canonical(folder)).second) return;  // a link leads back here
  for (const fs::directory_entry& entry : visible_entries(folder)) {
    if (entry.is_directory()) {
      add_images(entry.path(), visited, paths);
    } else if (is_image(entry.path())) {
      paths.push_back(entry.path());
    } else if (!is_notes(entry.path())) {
      fail("{}: is no {} image; convert this file, or move it away", entry.path().string(),
           image_format_names);
    }
  }
}

std::vector<std::string> class_folders(const fs::path& directory) {
  std::vector<std::string> folders;
  std::vector<std::string> strays;
  for (const fs::directory_entry& entry : visible_entries(directory)) {
    if (entry.is_directory()) {
      folders.push_back(entry.path().filename());
    } else if (is_image(entry.path())) {
      strays.push_back(entry.path());
    }
  }
  if (folders.empty()) {
    fail("{}: needs a folder of images for each class; for images without labels, use label_mode \"none\"",
         directory.string());
  }
  if (!strays.empty()) {
    warn(fmt::format("{} is in no class's folder, and is left out ({} such in all)", strays.front(),
                     strays.size()));
  }
  return folders;
}

/// Names may leave folders out, or add classes. Both at once is what a misspelt name looks like.
void check_names(const fs::path& directory, const std::vector<std::string>& names,
                 const std::vector<std::string>& folders) {
  std::set<std::string> named;
  std::vector<std::string> absent;
  for (const std::string& name : names) {
    if (name.empty()) fail("{}: class_names has an empty name", directory.string());
    if (!named.insert(name).second) fail("{}: class_names has \"{}\" twice", directory.string(), name);
    if (!fs::is_directory(directory / name)) absent.push_back(name);
  }
  std::vector<std::string> unnamed;
  std::set_difference(folders.begin(), folders.end(), named.begin(), named.end(),
                      std::back_inserter(unnamed));
  if (absent.empty() || unnamed.empty()) return;
  fail(
      "{}: class_names has {}, with no folder, and leaves out the folders {}. If no name is misspelt, make "
      "an empty folder for each absent class",
      directory.string(), absent, unnamed);
}

[[noreturn]] void fail_to_read(const fs::path& directory, const fs::filesystem_error& error) {
  fail("{}: cannot read: {}", (error.path1().empty() ? directory : error.path1()).string(),
       error.code().message());
}

}  // namespace

ImageFiles list_images(const fs::path& directory) try {
  ImageFiles files;
  std::set<fs::path> visited;
  add_images(directory, visited, files.paths);
  if (files.paths.empty()) fail("{}: holds no images", directory.string());
  files.labels.resize(files.paths.size());
  return files;
} catch (const fs::filesystem_error& error) {
  fail_to_read(directory, error);
}

ImageFiles list_images_by_class(const fs::path& directory, const std::vector<std::string>& class_names) try {
  const std::vector<std::string> folders = class_folders(directory);
  check_names(directory, class_names, folders);
  ImageFiles files{class_names.empty() ? folders : class_names};
  for (std::int32_t label = 0; const std::string& name : files.class_names) {
    const fs::path folder = directory / name;
    std::set<fs::path> visited{fs::canonical(directory)};
    if (fs::is_directory(folder)) add_images(folder, visited, files.paths);
    if (class_names.empty() && files.paths.size() == files.labels.size()) {
      fail("{}: holds no images. Remove it, or list the classes in class_names", folder.string());
    }
    files.labels.resize(files.paths.size(), label++);
  }
  if (files.paths.empty()) fail("{}: the classes {} hold no images", directory.string(), class_names);
  return files;
} catch (const fs::filesystem_error& error) {
  fail_to_read(directory, error);
}

}  // namespace spool::detail
