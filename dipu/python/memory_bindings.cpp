// Statistics, limits, options, raw blocks and private pools.
#include <ATen/Context.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <numeric>
#include <thread>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/backend/memory/watchers.h"
#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/memory/registered_memory.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using namespace py::literals;

CachingAllocator& cache_at(int index) { return device_cache(backend::device_at(index)); }

py::dict describe(const Stat& stat) {
  return py::dict("current"_a = stat.current, "peak"_a = stat.peak, "allocated"_a = stat.allocated,
                  "freed"_a = stat.freed);
}

py::dict describe(const Gauge& gauge) {
  return py::dict("all"_a = describe(gauge.all()), "small_pool"_a = describe(gauge.small()),
                  "large_pool"_a = describe(gauge.large()));
}

py::dict describe(const CallTimes& times) {
  return py::dict("total"_a = times.total, "max"_a = times.longest, "min"_a = times.shortest,
                  "count"_a = times.count,
                  "avg"_a = times.total / std::max<int64_t>(times.count, 1));
}

py::dict device_statistics(int index) {
  const Statistics counted = cache_at(index).statistics();
  py::dict all;
  all["allocation"] = describe(counted.blocks);
  all["allocated_bytes"] = describe(counted.block_bytes);
  all["active"] = describe(counted.active_blocks);
  all["active_bytes"] = describe(counted.active_bytes);
  all["requested_bytes"] = describe(counted.requested_bytes);
  all["inactive_split"] = describe(counted.split_blocks);
  all["inactive_split_bytes"] = describe(counted.split_bytes);
  all["segment"] = describe(counted.segments);
  all["reserved_bytes"] = describe(counted.reserved_bytes);
  all["oversize_allocations"] = describe(counted.oversize_blocks.all());
  all["oversize_segments"] = describe(counted.oversize_segments.all());
  all["max_split_size"] = static_cast<int64_t>(cache_at(index).config().options.max_split_size);
  all["num_alloc_retries"] = counted.retries;
  all["num_ooms"] = counted.out_of_memory_errors;
  all["num_oom_rejections"] = 0;  // The option that rejects has no effect here.
  all["num_sync_all_streams"] = counted.drains;
  all["num_device_alloc"] = counted.device_mallocs.count;
  all["num_device_free"] = counted.device_frees.count;
  all["num_pages_moved"] = counted.pages_moved;
  all["num_backlog_sleeps"] = counted.backlog_sleeps;
  py::dict pools;
  for (const auto& [id, gauge] : counted.reserved_by_private_pool)
    pools[py::cast(id)] = describe(gauge);
  all["reserved_bytes_by_private_pools"] = pools;
  return all;
}

py::dict pinned_statistics() {
  const Statistics counted = pinned_cache().statistics();
  return py::dict("allocations"_a = describe(counted.segments.all()),
                  "allocated_bytes"_a = describe(counted.reserved_bytes.all()),
                  "active_requests"_a = describe(counted.active_blocks.all()),
                  "active_bytes"_a = describe(counted.active_bytes.all()),
                  "num_host_alloc"_a = counted.device_mallocs.count,
                  "num_host_free"_a = counted.device_frees.count,
                  "host_alloc_time"_a = describe(counted.device_mallocs),
                  "host_free_time"_a = describe(counted.device_frees));
}

// DIPU's form of the statistics.
struct MetricGroup {
  std::string name;
  std::string type;
  std::string info;
  py::list values = py::list();  // Pairs of a list of labels and a value.
};

std::vector<MetricGroup> metrics() {
  MetricGroup events{"allocator_event_count", "counter", "Blocks allocated and freed."};
  MetricGroup sizes{"allocator_size", "histogram",
                    "Blocks by size: each bucket's largest size, the counts, and the sum."};
  for (CachingAllocator* cache : existing_caches()) {
    const Statistics counted = cache->statistics();
    const auto add = [&](const char* method, const SizeHistogram& histogram) {
      const Device* device = cache->device();
      std::vector<std::pair<std::string, std::string>> labels = {
          {"type", "caching"},
          {"device", device != nullptr ? std::to_string(device->index()) : "host"},
          {"method", method}};
      const auto& counts = histogram.counts;
      std::vector<uint64_t> bounds;
      while (bounds.size() + 1 < counts.size()) bounds.push_back(uint64_t{1} << bounds.size());
      sizes.values.append(py::make_tuple(labels, py::make_tuple(bounds, counts, histogram.sum)));
      events.values.append(py::make_tuple(labels, std::reduce(counts.begin(), counts.end())));
    };
    add("allocate", counted.allocated_sizes);
    add("deallocate", counted.freed_sizes);
  }
  return {events, sizes};
}

py::dict describe_options() {
  const AllocatorOptions options = device_config().options;
  const auto caches = existing_caches();
  const bool is_paged = std::ranges::any_of(caches, &CachingAllocator::uses_pages) &&
                        device_config().algorithm == Algorithm::kTorch;
  py::dict divisions;
  for (size_t row = 0; row < options.divisions.size(); ++row) {
    divisions[py::str(std::to_string(size_t{1} << row))] = options.divisions[row];
  }
  return py::dict(
      "PYTORCH_CUDA_ALLOC_CONF"_a = py::bytes(options.text).attr("decode")("utf-8", "replace"),
      "max_split_size"_a = static_cast<int64_t>(options.max_split_size),
      "garbage_collection_threshold"_a = options.garbage_collection_threshold,
      "expandable_segments"_a = is_paged, "roundup_power2_divisions"_a = divisions);
}

// By address. The GIL guards it.
std::unordered_map<uintptr_t, Block*>& raw_blocks() {
  static auto* const blocks = new std::unordered_map<uintptr_t, Block*>;
  return *blocks;
}

uintptr_t raw_allocate(int64_t bytes, uintptr_t stream_handle) {
  TORCH_CHECK_VALUE(bytes >= 0, "A block needs a size of 0 or more bytes, not ", bytes, '.');
  Stream& stream = backend::device_at(-1).stream_from_handle(stream_handle);
  if (bytes == 0) return 0;
  Block* block = backend::allocate_block(bytes, stream);
  return raw_blocks().emplace(reinterpret_cast<uintptr_t>(block->address), block).first->first;
}

void raw_free(uintptr_t address) {
  if (address == 0) return;
  const auto node = raw_blocks().extract(address);
  TORCH_CHECK(!node.empty(), "invalid device pointer: 0x", std::hex, address,
              ". It did not come from caching_allocator_alloc, or was deleted already.");
  backend::free_block(node.mapped());
}

void divert_to_pool(int index, PoolId pool, bool is_for_this_thread) {
  const auto accepts = [=, chosen = std::this_thread::get_id()](const Stream& /*stream*/) {
    return !is_for_this_thread || std::this_thread::get_id() == chosen;
  };
  cache_at(index).begin_diversion({pool, accepts});
}

}  // namespace

void bind_memory(py::module_& module) {
  const auto torch_allocator = [] { return c10::getDeviceAllocator(backend::device_type()); };
  module.def("empty_cache", [=] { torch_allocator()->emptyCache(); });
  module.def("memory_info", [=](int index) {
    return torch_allocator()->getMemoryInfo(backend::label_of(backend::device_at(index)).index());
  });
  module.def("memory_statistics", device_statistics);
  module.def("reset_peaks", [](int index) { cache_at(index).reset_peaks(); });
  module.def("reset_accumulated", [](int index) { cache_at(index).reset_accumulated(); });
  module.def("memory_fraction", [](int index) { return cache_at(index).memory_fraction(); });
  module.def("set_memory_fraction",
             [](double fraction, int index) { cache_at(index).set_memory_fraction(fraction); });
  module.def("set_out_of_memory_hook", [](py::function hook) {
    backend::set_out_of_memory_hook([hook = std::move(hook)](int index, size_t bytes) {
      const py::gil_scoped_acquire locked;
      hook(index, bytes);
    });
  });

  module.def("pinned_allocator", [] {
    // Until this has run, PyTorch answers that nothing is pinned.
    at::globalContext().lazyInitDevice(backend::device_type());
    return reinterpret_cast<uintptr_t>(backend::pinned_memory());
  });
  // NOLINTBEGIN(performance-no-int-to-ptr): programs hold addresses as integers.
  module.def("register_memory", [](uintptr_t address, size_t bytes) {
    at::globalContext().lazyInitDevice(backend::device_type());
    const py::gil_scoped_release unlocked;
    return static_cast<int>(register_memory(reinterpret_cast<void*>(address), bytes));
  });
  module.def("unregister_memory", [](uintptr_t address) {
    return static_cast<int>(unregister_memory(reinterpret_cast<void*>(address)));
  });
  // NOLINTEND(performance-no-int-to-ptr)
  module.def("empty_pinned_cache", backend::empty_pinned_cache);
  module.def("pinned_statistics", pinned_statistics);
  module.def("reset_pinned_peaks", [] { pinned_cache().reset_peaks(); });
  module.def("reset_pinned_accumulated", [] { pinned_cache().reset_accumulated(); });

  py::class_<MetricGroup>(module, "MetricGroup")
      .def_readonly("name", &MetricGroup::name)
      .def_readonly("type", &MetricGroup::type)
      .def_readonly("info", &MetricGroup::info)
      .def_readonly("values", &MetricGroup::values)
      .def("asdict", [](const MetricGroup& group) {
        return py::dict("name"_a = group.name, "type"_a = group.type, "info"_a = group.info,
                        "values"_a = group.values);
      });
  module.def("metrics", metrics);
  module.def("enable_metrics", set_metrics_enabled);
  module.def("is_metrics_enabled", are_metrics_enabled);

  module.def("check_allocator_settings", check_allocator_settings);
  module.def("allocator_options", describe_options);
  module.def("set_allocator_options", set_allocator_options);
  module.def("is_caching", is_device_caching);
  module.def("set_caching", set_device_caching);
  module.def("finish_traces", finish_traces);

  module.def("raw_allocate", raw_allocate);
  module.def("raw_free", raw_free);

  module.def("retain_pool", [](int index, PoolId pool, bool lends, bool keeps_blocks_whole) {
    cache_at(index).retain_pool(pool, {lends, keeps_blocks_whole});
  });
  module.def("release_pool", [](int index, PoolId pool) {
    if (!is_retired()) cache_at(index).release_pool(pool);
  });
  module.def("pool_owner_count",
             [](int index, PoolId pool) { return cache_at(index).pool_owner_count(pool); });
  module.def("divert_to_pool", divert_to_pool, "index"_a, "pool"_a, "this_thread"_a);
  module.def("end_diversion", [](int index, PoolId pool) { cache_at(index).end_diversion(pool); });
}

}  // namespace dipu::python
