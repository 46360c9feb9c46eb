// For checking, at compile time, the declarations by which a vendor builds without its maker's SDK.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

namespace dipu::tests {

#define DIPU_CHECK_CONSTANT(ours, theirs, value) static_assert((ours) == (theirs));

// The maker's type for each of ours that is not a number or a pointer to something else.
template <typename Ours, typename Theirs>
constexpr bool kArePaired = std::is_same_v<Ours, Theirs>;
#define DIPU_PAIR(ours, theirs) \
  template <>                   \
  constexpr bool kArePaired<ours, theirs> = true

#define DIPU_PAIR_STRUCT(ours, theirs)                                               \
  static_assert(sizeof(ours) == sizeof(theirs) && alignof(ours) == alignof(theirs)); \
  DIPU_PAIR(ours, theirs)

#define DIPU_CHECK_FIELD(ours, our_field, theirs, their_field)                \
  static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field) && \
                sizeof(std::declval<ours>().our_field) ==                     \
                    sizeof(std::declval<theirs>().their_field))

template <typename Type>
constexpr bool kIsInteger = std::is_integral_v<Type> || std::is_enum_v<Type>;

template <typename Ours, typename Theirs>
constexpr bool are_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return are_alike<std::remove_cv_t<std::remove_pointer_t<Ours>>,
                     std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
  } else if constexpr (kIsInteger<Ours> && kIsInteger<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs);
  } else {
    return kArePaired<Ours, Theirs>;
  }
}

template <typename OurResult, typename... Ours, typename TheirResult, typename... Theirs>
constexpr bool have_the_same_type(OurResult (* /*ours*/)(Ours...),
                                  TheirResult (* /*theirs*/)(Theirs...)) {
  return (are_alike<OurResult, TheirResult>() && ... && are_alike<Ours, Theirs>());
}

}  // namespace dipu::tests
