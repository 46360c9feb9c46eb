#include "dipu/backend/fallback/tensor_mirrors.h"

#include <algorithm>
#include <ranges>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/tiling.h"
#include "dipu/backend/fallback/compound.h"
#include "dipu/backend/memory/storage.h"
#include "dipu/core/runtime/memory_access.h"

namespace dipu::backend {
namespace {

void require_storage(const c10::TensorImpl& tensor) {
  const size_t needed = bytes_reached(tensor);
  TORCH_CHECK(needed <= tensor.storage().nbytes(), "The tensor needs ", needed,
              " bytes of its storage, which has ", tensor.storage().nbytes(),
              ". Was the storage freed or resized?");
}

void copy_geometry(const c10::TensorImpl& from, c10::TensorImpl& to) {
  to.set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
}

bool has_same_geometry(const c10::TensorImpl& one, const c10::TensorImpl& other) {
  return one.sizes() == other.sizes() && one.strides() == other.strides() &&
         one.storage_offset() == other.storage_offset();
}

void copy_lazy_signs(const c10::TensorImpl& from, c10::TensorImpl& to) {
  if (from.is_conj() != to.is_conj()) to._set_conj(from.is_conj());
  if (from.is_neg() != to.is_neg()) to._set_neg(from.is_neg());
}

}  // namespace

TensorMirrors::TensorMirrors(Stream& stream)
    : storages_(stream), is_staged_(!stream.device().is_host_addressable()) {}

TensorMirrors::~TensorMirrors() {
  for (Pair& pair : std::views::reverse(pairs_)) {
    at::Tensor mirror = std::move(pair.on_cpu);
    if (!is_compound(mirror)) return_tensor_shell(std::move(mirror));
  }
}

void TensorMirrors::plan(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  plan_ = std::make_unique<StagingPlan>(schema, arguments, [this](const at::Tensor& index) {
    return lend(at::Tensor(index), /*is_written=*/false);
  });
  // Other threads may be writing those elements.
  if (plan_->rewrites_other_elements) MemoryAccess::make_exclusive();
}

void TensorMirrors::plan_to_overwrite(const at::Tensor& tensor) {
  plan_ = std::make_unique<StagingPlan>();
  plan_->overwritten.push_back(tensor.unsafeGetTensorImpl());
}

std::vector<Region> TensorMirrors::regions_read(const c10::TensorImpl& tensor) const {
  if (plan_ && plan_->indexed == &tensor) return plan_->selected;
  if (plan_ && std::ranges::count(plan_->overwritten, &tensor) > 0) return {};
  return {region_of(tensor)};
}

std::vector<Region> TensorMirrors::regions_written(const Pair& pair) const {
  if (plan_ && plan_->indexed == pair.on_device->unsafeGetTensorImpl()) return plan_->selected;
  return {region_of(*pair.on_cpu.unsafeGetTensorImpl())};
}

at::Tensor TensorMirrors::lend(Argument argument, bool is_written) {
  const at::Tensor& tensor = *argument;
  if (tensor.is_cpu()) return tensor;
  // In a `__torch_dispatch__`, a sparse or nested argument outranks the tiling hook.
  TORCH_CHECK(tiling_of(tensor) == nullptr, "This op cannot take a tensor in a tiled format here. ",
              kCastBack);
  if (const auto known = index_.find(tensor.unsafeGetTensorImpl())) {
    if (is_written && !pairs_[*known].is_written) {
      pairs_[*known].is_written = true;
      if (is_compound(tensor)) mirror_compound(tensor, true);  // Its parts are written too.
    }
    return pairs_[*known].on_cpu;
  }
  at::Tensor mirror =
      is_compound(tensor) ? mirror_compound(tensor, is_written) : mirror_dense(tensor);
  index_.add(tensor.unsafeGetTensorImpl(), pairs_.size());
  index_.add(mirror.unsafeGetTensorImpl(), pairs_.size());
  pairs_.push_back({std::move(argument), mirror, is_written});
  return mirror;
}

at::Tensor TensorMirrors::mirror_dense(const at::Tensor& tensor) {
  const c10::TensorImpl& source = *tensor.unsafeGetTensorImpl();
  require_storage(source);
  const auto read = [&] { return regions_read(source); };
  at::Tensor mirror = take_tensor_shell();
  c10::TensorImpl& impl = *mirror.unsafeGetTensorImpl();
  impl.set_storage_and_dtype(storages_.lend(source.storage(), read), source.dtype());
  copy_geometry(source, impl);
  copy_lazy_signs(source, impl);
  if (source.is_wrapped_number()) impl.set_wrapped_number(true);
  return mirror;
}

at::Tensor TensorMirrors::mirror_compound(const at::Tensor& tensor, bool is_written) {
  std::vector<at::Tensor> parts = parts_of(tensor);
  for (at::Tensor& part : parts) part = lend(std::move(part), is_written);
  return assemble(tensor, parts);
}

void TensorMirrors::write_back() {
  for (const Pair& pair : pairs_) {
    if (!pair.is_written) continue;
    if (is_compound(*pair.on_device)) {
      if (pair.on_cpu.is_quantized()) {  // Its kernel may have grown the storage past its part.
        const c10::Storage& storage = pair.on_cpu.storage();
        storages_.write_back(storage,
                             [&] { return std::vector{Region{.run_bytes = storage.nbytes()}}; });
      }
      reassemble(*pair.on_device, pair.on_cpu, parts_on_device(pair.on_cpu));
    } else {
      write_back_dense(pair);
    }
  }
}

void TensorMirrors::write_back_dense(const Pair& pair) {
  const c10::TensorImpl& mirror = *pair.on_cpu.unsafeGetTensorImpl();
  c10::TensorImpl& tensor = *pair.on_device->unsafeGetTensorImpl();
  if (storages_.write_back(mirror.storage(), [&] { return regions_written(pair); }) !=
      tensor.storage().unsafeGetStorageImpl()) {
    tensor.set_storage_keep_dtype(storages_.to_device(mirror.storage()));
  }
  if (!has_same_geometry(mirror, tensor)) copy_geometry(mirror, tensor);
  copy_lazy_signs(mirror, tensor);
}

std::vector<at::Tensor> TensorMirrors::parts_on_device(const at::Tensor& compound) {
  std::vector<at::Tensor> parts = parts_of(compound);
  for (at::Tensor& part : parts) part = to_device(std::move(part));
  return parts;
}

at::Tensor TensorMirrors::to_device(at::Tensor result) {
  c10::TensorImpl& impl = *result.unsafeGetTensorImpl();
  if (!impl.is_cpu()) return result;
  if (const auto known = index_.find(&impl)) return *pairs_[*known].on_device;
  if (is_compound(result)) return assemble(result, parts_on_device(result));

  if (result.use_count() == 1 && storages_.relabel(impl.storage())) {
    impl._change_backend_component_keys(impl.storage().device());
    impl.set_storage_keep_dtype(impl.storage());
    return result;
  }
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(storages_.to_device(impl.storage()),
                                                               dense_keys(), impl.dtype());
  copy_geometry(impl, *tensor.unsafeGetTensorImpl());
  copy_lazy_signs(impl, *tensor.unsafeGetTensorImpl());
  return tensor;
}

}  // namespace dipu::backend
