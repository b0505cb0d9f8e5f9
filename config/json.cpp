// Config to and from JSON text. The JSON library is slow to compile, so it stays in this file.

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "spool/config/config.hpp"

namespace spool {
namespace {

using Json = nlohmann::json;

void check_depth(int depth) {
  if (depth > max_json_depth) fail("JSON may nest at most {} levels deep", max_json_depth);
}

/// A value takes many times the memory of its text, so they are counted in the text.
void check_count(std::string_view text) {
  const auto count = std::ranges::count_if(text, [](char c) { return c == ',' || c == '[' || c == '{'; });
  if (count > max_json_values) fail("JSON may hold at most {} values", max_json_values);
}

/// Python writes these words for numbers, though JSON has none of them.
constexpr std::array<std::pair<std::string_view, double>, 3> python_numbers{
    {{"Infinity", INFINITY}, {"-Infinity", -INFINITY}, {"NaN", NAN}}};
constexpr const char* number_key = "__python_number__";

/// `text` with an object that holds its place in `python_numbers` for each such word outside a string.
std::string wrap_python_numbers(std::string_view text) {
  std::string wrapped;
  bool in_string = false;
  while (!text.empty()) {
    const auto* number =
        in_string ? python_numbers.end() : std::ranges::find_if(python_numbers, [&](const auto& entry) {
          return text.starts_with(entry.first);
        });
    if (number != python_numbers.end()) {
      wrapped += fmt::format(R"({{"{}":{}}})", number_key, number - python_numbers.begin());
      text.remove_prefix(number->first.size());
      continue;
    }
    if (text[0] == '"') in_string = !in_string;
    const std::string_view next = text.substr(0, text[0] == '\\' ? 2 : 1);
    wrapped += next;
    text.remove_prefix(next.size());
  }
  return wrapped;
}

Config from_library(const Json& json, int depth) {
  check_depth(depth);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && !std::in_range<Index>(json.get<std::uint64_t>()))
    return json.get<double>();
  if (json.is_number_integer()) return json.get<Index>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get_ref<const std::string&>();
  if (json.is_array()) {
    Config list = Config::list();
    for (const Json& item : json) list.push_back(from_library(item, depth + 1));
    return list;
  }
  if (json.is_null()) return {};
  if (json.contains(number_key) && json[number_key].is_number_unsigned() &&
      json[number_key] < python_numbers.size())
    return python_numbers.at(json[number_key].get<std::size_t>()).second;
  std::vector<std::pair<std::string, Config>> entries;
  for (const auto& entry : json.items())
    entries.emplace_back(entry.key(), from_library(entry.value(), depth + 1));
  return Config::dict(std::move(entries));
}

Json to_library(const Config& config, bool for_file, int depth = 0) {
  if (for_file) check_depth(depth);
  Json json;
  switch (config.kind()) {
    case Config::Kind::null: break;
    case Config::Kind::boolean: return config.boolean();
    case Config::Kind::integer: return config.integer();
    case Config::Kind::text: return config.text();
    case Config::Kind::real:
      if (std::isfinite(config.number())) return config.number();
      if (for_file) fail("an option is {}, which JSON cannot hold", config.number());
      return fmt::to_string(config.number());
    case Config::Kind::list:
      json = Json::array();
      for (const Config& item : config.items()) json.push_back(to_library(item, for_file, depth + 1));
      break;
    case Config::Kind::dict:
      json = Json::object();
      for (std::size_t i = 0; i < config.keys().size(); ++i) {
        json[config.keys()[i]] = to_library(config.items()[i], for_file, depth + 1);
      }
  }
  return json;
}

}  // namespace

Config parse_json(std::string_view text) try {
  check_count(text);
  return from_library(Json::parse(wrap_python_numbers(text)), 0);
} catch (const Json::exception& error) {
  fail("invalid JSON: {:.300}", error.what());
}

std::string to_json(const Config& config) try {
  std::string text = to_library(config, true).dump(-1, ' ', true);
  check_count(text);
  return text;
} catch (const Json::exception& error) {
  fail("names must be UTF-8: {}", error.what());
}

std::string to_string(const Config& config) {
  constexpr std::size_t longest = 160;
  const std::string text = to_library(config, false).dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= longest ? text : text.substr(0, longest) + "...";
}

}  // namespace spool
