// A recipe computes an op from other ops, on the device. The recipes are Python's, in
// torch_dipu/_compose, and are imported when the first one is needed.
#pragma once

#include <functional>
#include <optional>

#include "dipu/backend/composed/signature.h"

namespace dipu::backend {

struct Recipe {
  // Gives the op's results, or nothing if it was given up. It sets `may_differ` if that was for an
  // error, which other values might not cause.
  std::function<std::optional<torch::jit::Stack>(bool& may_differ)> run;
  bool needs_free_values;  // Else it takes the free numbers as tensors.
};

// Thread-safe. Both functions take the GIL, and so does destroying a recipe.
class RecipeBook {
 public:
  virtual ~RecipeBook() = default;

  // Where the op's recipes come from, for users. Empty if it has none.
  virtual std::string sources_for(const c10::OperatorHandle& op, bool has_kernel) = 0;
  // Those to try, in order. Nothing if the arguments are wrong: the fallback then raises the error.
  virtual std::optional<std::vector<Recipe>> recipes_for(const c10::OperatorHandle& op,
                                                         bool has_kernel,
                                                         c10::ArrayRef<c10::IValue> arguments,
                                                         const Signature& signature) = 0;
};

inline RecipeBook* recipe_book = nullptr;  // Set once, during the import.

}  // namespace dipu::backend
