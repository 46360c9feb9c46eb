#include "dipu/backend/tiled/treatment.h"

#include <string_view>
#include <unordered_map>

#include "dipu/backend/base/arguments.h"

namespace dipu::backend {
namespace {

using enum Treatment;
using Table = std::unordered_map<std::string_view, Treatment>;

// ATen's ops that their schemas do not describe well enough, with all of their overloads.
Table particular_treatments() {
  Table table;
  const auto add = [&](Treatment treatment, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) table.emplace(name, treatment);
  };
  add(kOverwrites, {"_foreach_copy_", "_foreach_zero_", "copy_", "fill_", "normal_", "random_",
                    "uniform_", "zero_"});
  add(kOverwrites,
      {"empty_like", "full_like", "ones_like", "rand_like", "randint_like", "randn_like",
       "zeros_like", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_zeros"});
  add(kView, {"_reshape_from_tensor", "_unsafe_view", "atleast_1d", "atleast_2d", "atleast_3d",
              "data", "unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes"});
  add(kCopy, {"_to_copy", "clone"});
  add(kBookkeeping,
      {"_backward", "_has_same_storage_numel", "_version", "detach_", "is_leaf", "output_nr",
       "record_stream", "requires_grad_", "retain_grad", "retains_grad", "set_data"});
  add(kBookkeeping, {"dense_dim",
                     "dim",
                     "is_complex",
                     "is_conj",
                     "is_contiguous",
                     "is_floating_point",
                     "is_inference",
                     "is_neg",
                     "is_non_overlapping_and_dense",
                     "is_pinned",
                     "is_same_size",
                     "is_set_to",
                     "is_signed",
                     "is_strides_like_format",
                     "numel",
                     "result_type",
                     "size",
                     "sparse_dim",
                     "storage_offset",
                     "stride",
                     "sym_is_contiguous",
                     "sym_numel",
                     "sym_size",
                     "sym_storage_offset",
                     "sym_stride"});
  add(kSet, {"set_"});
  add(kTypeCheck, {"_has_compatible_shallow_copy_type"});
  return table;
}

}  // namespace

Treatment treatment_of(const c10::FunctionSchema& schema) {
  static const auto* const table = new Table(particular_treatments());
  constexpr std::string_view kAten = "aten::";
  const std::string_view name = schema.name();
  if (name.starts_with(kAten)) {
    const auto found = table->find(name.substr(kAten.size()));
    if (found != table->end() && !has_out_arguments(schema)) return found->second;
  } else if (name.substr(0, name.find("::")).find("c10d") != std::string_view::npos) {
    return kBookkeeping;  // The process group converts, as it may write after the op has returned.
  }
  return returns_a_view(schema) ? kView : kValues;
}

bool is_written(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                size_t argument) {
  const c10::Argument& declared = schema.arguments()[argument];
  if (declared.alias_info() != nullptr) return declared.alias_info()->isWrite();
  // The norms update their running statistics without saying so.
  if (declared.name() != "running_mean" && declared.name() != "running_var") return false;
  for (const char* mode : {"training", "use_input_stats"}) {
    if (const auto place = schema.argumentIndexWithName(mode)) return arguments[*place].toBool();
  }
  return schema.name().find("_stats") != std::string::npos;
}

}  // namespace dipu::backend
