#include "spool/config/config.hpp"

#include <algorithm>
#include <cmath>

#include "spool/config/edit.hpp"

namespace spool {
namespace {

const Config missing;

Config nested_lists(const Shape& shape, const double*& next) {
  if (shape.empty()) return *next++;
  Config list = Config::list();
  for (Index i = 0; i < shape[0]; ++i) list.push_back(nested_lists(shape.slice(1), next));
  return list;
}

void flatten(const Config& config, const Shape& shape, std::vector<double>& values) {
  if (shape.empty()) return values.push_back(config.number());
  if (std::ssize(config.items()) != shape[0]) fail("the rows of an array must be equally long");
  for (const Config& item : config.items()) flatten(item, shape.slice(1), values);
}

/// The number or the lists in one of Keras's arrays, or else `config` itself.
const Config& unwrapped(const Config& config) {
  const bool is_array = config["class_name"] == "__numpy__" || config["class_name"] == "__tensor__";
  return is_array ? config["config"].at("value") : config;
}

}  // namespace

Config::Config() = default;
Config::Config(Kind kind, Index integer, double real) : kind_(kind), integer_(integer), real_(real) {}
Config::Config(std::string_view text) : kind_(Kind::text), text_(text) {}
Config::Config(const Config& other) = default;
Config::Config(Config&& other) noexcept = default;
Config::~Config() = default;

// By value, so that a config may be assigned a part of itself.
Config& Config::operator=(Config other) noexcept {
  kind_ = other.kind_;
  integer_ = other.integer_;
  real_ = other.real_;
  text_.swap(other.text_);
  items_.swap(other.items_);
  keys_.swap(other.keys_);
  return *this;
}

Config Config::list(std::vector<Config> items) {
  Config result(Kind::list, 0, 0);
  result.items_ = std::move(items);
  return result;
}

Config Config::dict(std::vector<std::pair<std::string, Config>> entries) {
  Config result(Kind::dict, 0, 0);
  for (auto& entry : entries) {
    result.keys_.push_back(std::move(entry.first));
    result.items_.push_back(std::move(entry.second));
  }
  return result;
}

void Config::expect(bool holds, std::string_view what) const {
  if (!holds) fail("expected {}; received {}", what, *this);
}

bool Config::boolean() const {
  expect(kind_ == Kind::boolean || kind_ == Kind::integer, "true or false");
  return integer_ != 0;
}

Index Config::integer() const {
  const bool is_whole = kind_ == Kind::real && std::abs(real_) < 0x1p53 && real_ == std::floor(real_);
  expect(kind_ == Kind::integer || is_whole, "an integer");
  return is_whole ? static_cast<Index>(real_) : integer_;
}

double Config::number() const {
  expect(is_number(), "a number");
  return kind_ == Kind::real ? real_ : static_cast<double>(integer_);
}

const std::string& Config::text() const {
  expect(is_text(), "a string");
  return text_;
}

const std::vector<Config>& Config::items() const {
  expect(is_list() || is_dict(), "a list");
  return items_;
}

const std::vector<std::string>& Config::keys() const {
  expect(is_dict(), "an object");
  return keys_;
}

bool Config::contains(std::string_view key) const { return std::ranges::find(keys_, key) != keys_.end(); }

const Config& Config::operator[](std::string_view key) const {
  const auto found = std::ranges::find(keys_, key);
  return found != keys_.end() ? items_.begin()[found - keys_.begin()] : missing;
}

const Config& Config::at(std::string_view key) const {
  if (!contains(key)) fail(R"("{}" is missing from {})", key, *this);
  return (*this)[key];
}

void Config::set(std::string_view key, Config value) {
  const auto position = std::ranges::find(keys(), key) - keys().begin();
  if (position == std::ssize(keys_)) {
    keys_.emplace_back(key);
    items_.emplace_back();
  }
  items_.begin()[position] = std::move(value);
}

void Config::push_back(Config item) {
  expect(is_list(), "a list");
  items_.push_back(std::move(item));
}

bool Config::operator==(const Config& other) const {
  if (kind_ != other.kind_) return is_number() && other.is_number() && number() == other.number();
  if (!is_dict()) {
    return integer_ == other.integer_ && real_ == other.real_ && text_ == other.text_ &&
           items_ == other.items_;
  }
  return keys_.size() == other.keys_.size() && std::ranges::all_of(keys_, [&](const std::string& key) {
           return other.contains(key) && other[key] == (*this)[key];
         });
}

Config keras_object(std::string_view module, std::string_view class_name, Config config) {
  Config object = Config::dict({{"module", module}, {"class_name", class_name}, {"registered_name", {}}});
  object.set("config", std::move(config));
  return object;
}

std::string describe(std::string_view class_name, const Config& config) {
  std::string arguments;
  for (const std::string& key : config.keys()) {
    const Config& value = config[key];
    if (value.is_null()) continue;
    const bool is_object = value["class_name"].is_text() && value["config"].is_dict();
    arguments +=
        fmt::format("{}{}={}", arguments.empty() ? "" : ", ", key,
                    is_object ? describe(value["class_name"].text(), value["config"]) : to_string(value));
  }
  return fmt::format("{}({})", class_name, arguments);
}

Config to_config(const Shape& shape) {
  Config list = Config::list();
  for (const Index size : shape) list.push_back(size == None ? Config() : Config(size));
  return list;
}

Config to_config(const Ints& values) {
  return values.empty() ? Config() : Config::list({values.begin(), values.end()});
}

Config to_config(DType dtype) { return to_string(dtype); }

Config to_config(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  const std::vector<double> values = tensor.to_vector();
  const double* next = values.data();
  return nested_lists(tensor.shape(), next);
}

void from_config(const Config& config, Shape& shape) {
  shape = {};
  if (config.is_null()) return;
  for (const Config& size : config.items()) shape.push_back(size.is_null() ? None : size.integer());
}

void from_config(const Config& config, Ints& values) {
  values = {};
  if (config.is_null()) return;
  if (!config.is_list()) return values.push_back(config.integer());
  for (const Config& value : config.items()) values.push_back(value.integer());
}

void from_config(const Config& config, DType& dtype) { dtype = parse_dtype(config.text()); }

void from_config(const Config& config, Tensor& tensor) {
  tensor = {};
  if (config.is_null()) return;
  const Config& lists = unwrapped(config);
  Shape shape;
  for (const Config* row = &lists; row != nullptr && row->is_list();) {
    shape.push_back(std::ssize(row->items()));
    row = row->items().empty() ? nullptr : row->items().data();
  }
  std::vector<double> values;
  flatten(lists, shape, values);
  tensor = Tensor(shape, values);
}

Config Fields::write(const List& list) {
  Fields fields;
  list(fields);
  return std::move(fields.written_);
}

void Fields::read(const Config& config, const List& list) {
  const std::vector<std::string>& keys = config.keys();
  Fields fields;
  fields.source_ = &config;
  list(fields);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (config.items()[i].is_null() || std::ranges::count(fields.taken_, keys[i]) > 0) continue;
    fail("spool does not support the option {}={}; make the model without it", keys[i], config.items()[i]);
  }
}

void Fields::check(const List& list) {
  const Config nothing;
  Fields fields;
  fields.source_ = &nothing;
  list(fields);
}

const Config* Fields::take(std::string_view key) {
  if (!reading() || !source_->contains(key)) return nullptr;
  taken_.emplace_back(key);
  return &unwrapped((*source_)[key]);
}

void Fields::only(std::string_view key, const Config& value, std::string_view remedy) {
  const Config* found = take(key);
  if (found == nullptr || found->is_null() || *found == value) return;
  fail("spool supports only {}={}; received {}. {}", key, value, *found,
       remedy.empty() ? "Change it in Keras and save again" : remedy);
}

void Fields::ignore(std::string_view key) {
  take(key);
  if (written_.contains(key)) written_ = without(written_, {key});
}

}  // namespace spool
