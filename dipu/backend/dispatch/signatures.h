// Matching an op's schema with a C++ signature, by spelling both the same way.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>

#include <string>

namespace dipu::backend {

// With "!" for a single tensor that is written.
template <typename Type>
inline constexpr std::string_view kSpelling{};
#define DIPU_SPELL(Type, spelling) \
  template <>                      \
  inline constexpr std::string_view kSpelling<Type> = spelling
DIPU_SPELL(at::Tensor, "Tensor");
DIPU_SPELL(const at::Tensor&, "Tensor");
DIPU_SPELL(at::Tensor&, "Tensor!");
DIPU_SPELL(const at::ITensorListRef&, "Tensor[]");
DIPU_SPELL(at::TensorList, "Tensor[]");
DIPU_SPELL(std::vector<at::Tensor>, "Tensor[]");
DIPU_SPELL(at::Scalar, "Scalar");
DIPU_SPELL(const at::Scalar&, "Scalar");
DIPU_SPELL(const std::optional<at::Scalar>&, "Scalar?");
DIPU_SPELL(at::ArrayRef<at::Scalar>, "Scalar[]");
DIPU_SPELL(int64_t, "int");
DIPU_SPELL(std::string_view, "str");
#undef DIPU_SPELL

template <typename Result, typename... Types>
std::string spelling_of(Result (* /*signature*/)(Types...)) {
  std::string spelling = std::string(kSpelling<Result>) + "|";
  ((spelling += kSpelling<Types>), ...);
  return spelling;
}

inline std::string spelling_of(const c10::FunctionSchema& schema) {
  const auto spell = [](const std::vector<c10::Argument>& arguments) {
    std::string spelling;
    for (const c10::Argument& argument : arguments) {
      const std::string type = argument.real_type()->str();
      spelling += argument.alias_info() != nullptr && type != "Tensor[]" ? type + "!" : type;
    }
    return spelling;
  };
  return spell(schema.returns()) + "|" + spell(schema.arguments());
}

}  // namespace dipu::backend
