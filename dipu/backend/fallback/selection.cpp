#include "dipu/backend/fallback/selection.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/fallback/compound.h"
#include "dipu/backend/fallback/widening.h"

namespace dipu::backend {
namespace {

using Picks = IndexedOp::Picks;

// Each region costs a call of the vendor's.
constexpr size_t kMostRegions = 16384;
// Sorting more than this takes longer than moving most tensors whole.
constexpr int64_t kMostIndices = int64_t{1} << 20;

constexpr auto kIndexedOps = std::to_array<IndexedOp>({
    {"_embedding_bag", 0, Picks::kSlices, false},
    {"_embedding_bag_forward_only", 0, Picks::kSlices, false},
    {"_embedding_bag_per_sample_weights_backward", 1, Picks::kSlices, false},
    {"_index_put_impl", 0, Picks::kAdvanced, true},
    {"add", 0, Picks::kEntries, true},
    {"embedding_renorm", 0, Picks::kSlices, true},
    {"gather", 0, Picks::kElements, false},
    {"index", 0, Picks::kAdvanced, false},
    {"index_add", 0, Picks::kSlices, true},
    {"index_copy", 0, Picks::kSlices, true},
    {"index_fill", 0, Picks::kSlices, true},
    {"index_reduce", 0, Picks::kSlices, true},
    {"index_select", 0, Picks::kSlices, false},
    {"put", 0, Picks::kFlat, true},
    {"scatter", 0, Picks::kElements, true},
    {"scatter_add", 0, Picks::kElements, true},
    {"scatter_reduce", 0, Picks::kElements, true},
    {"sub", 0, Picks::kEntries, true},
    {"take", 0, Picks::kFlat, false},
});

// Builds a set of offsets into a tensor, each with a slice of the dimensions that no index has
// taken. A request that makes no sense, or costs too much, throws c10::Error.
class Selection {
 public:
  explicit Selection(const Tensor& tensor)
      : tensor_(&tensor), sizes_(tensor.sizes().vec()), offsets_(at::zeros({}, at::kLong)) {}

  // Broadcasts `positions` along `dim` with the positions so far.
  void take(int64_t dim, const Tensor& positions) {
    const Tensor steps = wrapped(positions, tensor_->size(dim)) * tensor_->stride(dim);
    TORCH_CHECK(c10::multiply_integers(at::infer_size(offsets_.sizes(), steps.sizes())) <=
                kMostIndices);
    offsets_ = offsets_ + steps;
    sizes_[dim] = 1;
  }

  void take_elements(int64_t indexed_dim, const Tensor& index) {
    TORCH_CHECK(index.dim() == tensor_->dim());
    for (int64_t dim = 0; dim < index.dim(); ++dim) {
      if (dim == indexed_dim) {
        take(dim, without_repeats(index));
      } else if (index.stride(dim) == 0 || index.size(dim) == 1) {
        TORCH_CHECK(index.size(dim) <= sizes_[dim]);
        sizes_[dim] = index.size(dim);  // The same positions all along it: a slice.
      } else {
        std::vector<int64_t> shape(index.dim(), 1);
        shape[dim] = index.size(dim);
        take(dim, at::arange(index.size(dim), at::kLong).view(shape));
      }
    }
  }

  void take_flat(const Tensor& index) {
    Tensor rest = wrapped(index, tensor_->numel());
    for (int64_t dim = tensor_->dim() - 1; dim >= 0; --dim) {
      take(dim, rest.remainder(tensor_->size(dim)));
      rest = rest.floor_divide(tensor_->size(dim));
    }
  }

  // Returns the number of dimensions that the index takes.
  int64_t take_advanced(int64_t dim, const Tensor& index) {
    if (index.scalar_type() != at::kBool && index.scalar_type() != at::kByte) {
      take(dim, index);
      return 1;
    }
    TORCH_CHECK(index.dim() > 0 && index.count_nonzero().item<int64_t>() <= kMostIndices);
    const Tensor places = index.nonzero();
    for (int64_t i = 0; i < index.dim(); ++i) take(dim + i, places.select(1, i));
    return index.dim();
  }

  [[nodiscard]] std::optional<std::vector<Region>> regions() const {
    const Tensor flat = offsets_.contiguous();
    std::vector<int64_t> offsets(flat.const_data_ptr<int64_t>(),
                                 flat.const_data_ptr<int64_t>() + flat.numel());
    std::ranges::sort(offsets);
    const c10::IntArrayRef strides = tensor_->strides();
    const size_t item = tensor_->itemsize();
    const Region slice =
        Region::of_view(tensor_->storage_offset(), sizes_, {strides.data(), strides.size()}, item);

    std::vector<Region> regions;
    for (const int64_t offset : offsets) {
      const size_t start = slice.offset + (offset * item);
      if (!regions.empty() && start <= regions.back().offset + regions.back().run_bytes) {
        // Runs that meet become one, as long as it stays clear of the next in its region.
        const size_t joined = start + slice.run_bytes - regions.back().offset;
        if (slice.steps.empty() || std::cmp_less_equal(joined, slice.steps.back())) {
          regions.back().run_bytes = joined;
          continue;
        }
      }
      if (regions.size() == kMostRegions) return std::nullopt;
      regions.push_back(slice);
      regions.back().offset = start;
    }
    return regions;
  }

 private:
  static Tensor wrapped(const Tensor& positions, int64_t size) {
    TORCH_CHECK(c10::isIntegralType(positions.scalar_type(), /*includeBool=*/false) &&
                !is_compound(positions) && positions.numel() <= kMostIndices);
    Tensor wide = positions.to(at::kLong);
    if (wide.numel() == 0) return wide;
    TORCH_CHECK(wide.min().item<int64_t>() >= -size && wide.max().item<int64_t>() < size);
    return wide.remainder(size);
  }

  const Tensor* tensor_;
  std::vector<int64_t> sizes_;  // Of the slice.
  Tensor offsets_;              // In elements.
};

}  // namespace

const IndexedOp* indexed_op_of(const c10::FunctionSchema& schema) {
  const auto* found = std::ranges::find(kIndexedOps, stem_of(schema), &IndexedOp::op);
  return found != kIndexedOps.end() ? found : nullptr;
}

bool selects_by_index(const c10::FunctionSchema& schema) {
  const IndexedOp* indexed = indexed_op_of(schema);
  return indexed != nullptr && indexed->table == 0 && indexed->picks != Picks::kEntries &&
         (!indexed->updates || schema.name().ends_with('_'));
}

std::optional<std::vector<Region>> select_regions(const c10::FunctionSchema& schema,
                                                  c10::ArrayRef<c10::IValue> arguments,
                                                  StagingPlan::Lend on_cpu) {
  const Tensor& tensor = arguments[0].toTensor();
  if (tensor.numel() <= 1) return std::vector{region_of(*tensor.unsafeGetTensorImpl())};
  const bool has_dim = arguments[1].isInt();
  const c10::IValue& given = arguments[has_dim ? 2 : 1];
  std::vector<Tensor> indices;  // Lent out here, so that a device's errors are not caught below.
  for (const c10::IValue& index : given.isList() ? given.toListRef() : c10::ArrayRef(given)) {
    const bool is_given = index.isTensor() && index.toTensor().defined();
    indices.push_back(is_given ? on_cpu(index.toTensor()) : Tensor());
  }
  try {
    const int64_t dim = has_dim ? c10::maybe_wrap_dim(arguments[1].toInt(), tensor.dim()) : 0;
    Selection selection(tensor);
    const Picks picks = indexed_op_of(schema)->picks;
    if (picks == Picks::kSlices) selection.take(dim, indices.front());
    if (picks == Picks::kElements) selection.take_elements(dim, indices.front());
    if (picks == Picks::kFlat) selection.take_flat(indices.front());
    if (picks == Picks::kAdvanced) {
      for (int64_t next = 0; const Tensor& index : indices) {
        next += index.defined() ? selection.take_advanced(next, index) : 1;
      }
    }
    return selection.regions();
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

}  // namespace dipu::backend
