#include "dipu/core/settings/declaration.h"

#include <algorithm>
#include <cstddef>
#include <set>
#include <stdexcept>

#include "dipu/core/support/text.h"

namespace dipu {
namespace {

std::string_view text_of(const char* given) { return given != nullptr ? given : ""; }

std::string_view kept(std::string_view text) {
  static auto* const all = new std::set<std::string>;
  return *all->emplace(text).first;
}

bool is_list_of_choices(std::string_view text) {
  const auto names = split(text, ',');
  const std::set distinct(names.begin(), names.end());
  return names.size() > 1 && distinct.size() == names.size() && !distinct.contains("");
}

}  // namespace

Setting read_declaration(const DipuSetting& declared) {
  const std::string_view name = text_of(declared.name);
  const auto require = [&](bool holds, const auto&... flaw) {
    if (!holds) throw std::runtime_error(concat("its setting '", name, "' ", flaw...));
  };
  require(declared.struct_size > offsetof(DipuSetting, maximum), "lacks struct_size");
  require(name.starts_with("DIPU_") &&
              name.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == std::string::npos,
          "needs a name in capitals such as DIPU_ACME_LANES");
  require(std::ranges::count(setting_table(), name, &Setting::name) == 0, "is one of dipu's own");
  require(declared.kind >= DIPU_SETTING_BOOLEAN && declared.kind <= DIPU_SETTING_PATH,
          "needs a kind such as DIPU_SETTING_INTEGER");
  Setting setting{.name = kept(name),
                  .type = static_cast<SettingType>(declared.kind),
                  .default_value = kept(trim(text_of(declared.default_value))),
                  .meaning = kept(trim(text_of(declared.description))),
                  .min = declared.minimum,
                  .choices = kept(to_upper(text_of(declared.choices)))};
  if (declared.maximum != 0) setting.max = declared.maximum;
  require(!setting.meaning.empty(), "lacks a description");
  if (setting.type == SettingType::kChoice) {
    require(is_list_of_choices(setting.choices), "needs different choices, such as FAST, EXACT");
  } else {
    require(setting.choices.empty(), "has choices, but its kind is not DIPU_SETTING_CHOICE");
  }
  require(setting.type == SettingType::kInteger || setting.type == SettingType::kBytes ||
              (declared.minimum == 0 && declared.maximum == 0),
          "has a minimum or maximum, but is not an integer or a size");
  require(setting.min <= setting.max, "has a minimum above its maximum");
  require(setting.type != SettingType::kBytes || setting.min >= 0, "has a minimum below 0 bytes");
  try {
    parse_setting(setting, "");
  } catch (const std::invalid_argument&) {
    require(false, "has the default '", setting.default_value, "', but takes ",
            accepted_values(setting));
  }
  return setting;
}

}  // namespace dipu
