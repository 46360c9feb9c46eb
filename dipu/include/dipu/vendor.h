/* The contract between dipu and a device.
 *
 * A vendor is a shared library that exports `dipu_vendor_open`. It needs only this header, so one
 * binary serves every PyTorch release. Five functions are required, and with them every PyTorch op
 * works through the CPU fallback. The rest come in groups, each complete or absent (NULL).
 *
 * Rules for every function:
 *  - It may be called from any thread, several at once. There is no current device: `device` is the
 *    vendor's own index, from 0 to `device_count` - 1.
 *  - On any status but DIPU_OK and DIPU_NOT_READY it writes the cause into `error`.
 *  - It lets no C++ exception escape.
 *
 * Tables start with their size and only grow at the end, so dipu reads fields past a vendor's
 * `struct_size` as zero. Any other change to a table raises DIPU_ABI_MAJOR.
 */
#ifndef DIPU_VENDOR_H_
#define DIPU_VENDOR_H_

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DIPU_ABI_MAJOR 1

typedef enum DipuStatus {
  DIPU_OK = 0,
  DIPU_NOT_READY = 1,     /* Queued work has not finished. Not an error. */
  DIPU_OUT_OF_MEMORY = 2, /* dipu may release cached memory and call again. */
  DIPU_UNSUPPORTED = 3,   /* Promises that the call had no effect. */
  DIPU_INVALID = 4,       /* The call failed; the device still works. */
  DIPU_DEVICE_LOST = 5
} DipuStatus;

/* Owned by the caller. The text reaches the user, so keep the driver's own words. */
typedef struct DipuError {
  char message[512];
} DipuError;

/* ---- Devices and memory (required) ---- */

enum {
  /* The CPU can read and write device memory at its address, so the fallback copies nothing. */
  DIPU_DEVICE_HOST_ADDRESSABLE = 1
};

#define DIPU_UNKNOWN_BYTES UINT64_MAX

/* dipu fills in the defaults and `struct_size`; the vendor overwrites what it knows. */
typedef struct DipuDeviceInfo {
  size_t struct_size;
  char name[256];         /* Default: the vendor's name. */
  uint64_t total_memory;  /* Bytes. Required. */
  uint64_t free_memory;   /* Bytes, now. Default: DIPU_UNKNOWN_BYTES, and dipu estimates it. */
  uint32_t flags;         /* DIPU_DEVICE_*. Default: none. */
  uint32_t compute_units; /* Default: 1. */
  uint32_t alignment;     /* A power of two that every block's address keeps. Default: 64. */
  uint32_t padding;       /* Bytes after each block that kernels may touch. Default: 0. */
} DipuDeviceInfo;

typedef enum DipuCopyKind {
  DIPU_COPY_HOST_TO_DEVICE = 0,
  DIPU_COPY_DEVICE_TO_HOST = 1,
  DIPU_COPY_WITHIN_DEVICE = 2
} DipuCopyKind;

/* ---- Streams and events ----
 * Without this group, work is finished when the call that starts it returns. Programs still get
 * streams and events, which are always complete, and times come from the host's clock. */

typedef struct DipuStreamImpl* DipuStream;
typedef struct DipuEventImpl* DipuEvent;

enum { DIPU_EVENT_TIMING = 1 };

typedef struct DipuStreamGroup {
  size_t struct_size;

  /* A queue that runs in order and waits for no other queue. `priority` is a hint: 0 is normal
   * and lower is more urgent. dipu creates its default stream this way too. */
  DipuStatus (*stream_create)(int32_t device, int32_t priority, DipuStream* stream,
                              DipuError* error);
  /* Called only on an idle stream. */
  DipuStatus (*stream_destroy)(int32_t device, DipuStream stream, DipuError* error);
  /* DIPU_OK once the stream is idle, else DIPU_NOT_READY after at most `timeout_ns`. Returning
   * sooner is allowed, so a plain query will do. Faults of queued work are reported here. */
  DipuStatus (*stream_finish)(int32_t device, DipuStream stream, uint64_t timeout_ns,
                              DipuError* error);
  /* Holds later work on `stream` until the event's latest record has passed. The event may belong
   * to another device; answer DIPU_UNSUPPORTED and the host waits instead. */
  DipuStatus (*stream_wait_event)(int32_t device, DipuStream stream, DipuEvent event,
                                  DipuError* error);

  /* `flags` holds DIPU_EVENT_*. An event that was never recorded has passed. */
  DipuStatus (*event_create)(int32_t device, uint32_t flags, DipuEvent* event, DipuError* error);
  /* The event may still be pending. Does not wait. */
  DipuStatus (*event_destroy)(int32_t device, DipuEvent event, DipuError* error);
  /* Marks the present end of a stream of the event's device, replacing any earlier record. */
  DipuStatus (*event_record)(int32_t device, DipuEvent event, DipuStream stream, DipuError* error);
  /* Like `stream_finish`, for the work before the event's latest record. */
  DipuStatus (*event_finish)(int32_t device, DipuEvent event, uint64_t timeout_ns,
                             DipuError* error);
  /* Both events have DIPU_EVENT_TIMING and have passed. */
  DipuStatus (*event_elapsed)(int32_t device, DipuEvent start, DipuEvent end, double* milliseconds,
                              DipuError* error);

  /* Queues a copy. Host memory is pinned. Both sides stay valid until the copy has run. */
  DipuStatus (*copy_async)(int32_t device, DipuStream stream, DipuCopyKind kind, void* destination,
                           const void* source, size_t bytes, DipuError* error);
} DipuStreamGroup;

/* ---- Pinned host memory ----
 * Without this group, pinned tensors live in ordinary host memory and their copies block. */

typedef struct DipuPinnedGroup {
  size_t struct_size;

  /* Aligned to 64 bytes at least, and usable with every device. `bytes` is above 0. */
  DipuStatus (*allocate)(size_t bytes, void** address, DipuError* error);
  /* `bytes` is what `allocate` was given. No queued work uses the memory any more. */
  DipuStatus (*free)(void* address, size_t bytes, DipuError* error);
} DipuPinnedGroup;

/* ---- Memory export ----
 * Without this group, a tensor sent to another process arrives as a copy, with one warning. */

/* Plain bytes that mean something in another process of the same user on the same machine. */
typedef struct DipuExportHandle {
  unsigned char bytes[128];
} DipuExportHandle;

typedef struct DipuExportGroup {
  size_t struct_size;

  /* Like the required `allocate`, for memory that other processes can open by `handle`. */
  DipuStatus (*allocate)(int32_t device, size_t bytes, void** address, DipuExportHandle* handle,
                         DipuError* error);
  /* dipu calls this once the processes that it sent the handle to have closed it. */
  DipuStatus (*free)(int32_t device, void* address, size_t bytes, DipuError* error);
  /* Maps another process's memory, so that each sees the other's writes. */
  DipuStatus (*open)(int32_t device, const DipuExportHandle* handle, size_t bytes, void** address,
                     DipuError* error);
  DipuStatus (*close)(int32_t device, void* address, size_t bytes, DipuError* error);
} DipuExportGroup;

/* ---- Virtual memory ----
 * With this group, dipu grows one range of addresses page by page and can move idle pages to where
 * they are needed. Without it, dipu caches what `allocate` returns, which fragments more. */

/* Memory that has no address of its own. */
typedef struct DipuPageImpl* DipuPage;

typedef struct DipuVirtualMemoryGroup {
  size_t struct_size;

  /* A power of two that divides every size below, and every offset into a range. DIPU_UNSUPPORTED
   * if this device has no virtual memory after all. */
  DipuStatus (*granularity)(int32_t device, size_t* bytes, DipuError* error);

  /* Addresses with no memory behind them, which keep the device's alignment. `bytes` may exceed
   * the device's memory; after DIPU_OUT_OF_MEMORY dipu asks for less. */
  DipuStatus (*range_reserve)(int32_t device, size_t bytes, void** address, DipuError* error);
  /* The whole of one range, with nothing mapped in it. */
  DipuStatus (*range_free)(int32_t device, void* address, size_t bytes, DipuError* error);

  /* Takes `bytes` of the device's memory. dipu never looks into the handle, which may be NULL. */
  DipuStatus (*page_create)(int32_t device, size_t bytes, DipuPage* page, DipuError* error);
  /* The page is not mapped. Here and below, `bytes` is what `page_create` was given. */
  DipuStatus (*page_destroy)(int32_t device, DipuPage page, size_t bytes, DipuError* error);
  /* Makes the page readable and writable at `address`, with any contents. Copies and kernels may
   * then run across it and its neighbours. A page has one address at a time. */
  DipuStatus (*page_map)(int32_t device, DipuPage page, void* address, size_t bytes,
                         DipuError* error);
  /* No queued work uses the page any more, though work may be running on its neighbours. */
  DipuStatus (*page_unmap)(int32_t device, DipuPage page, void* address, size_t bytes,
                           DipuError* error);
} DipuVirtualMemoryGroup;

/* ---- The vendor ---- */

typedef struct DipuVendor {
  size_t struct_size;
  uint32_t abi_major;      /* DIPU_ABI_MAJOR. */
  const char* name;        /* Short and lower case, as users write it in DIPU_VENDOR. */
  const char* vendor_type; /* Optional: `torch_dipu.vendor_type`. Default: the name in capitals. */

  /* Required. The first call that may start the driver; dipu makes it once, at first use. */
  DipuStatus (*device_count)(int32_t* count, DipuError* error);
  /* Required. Called again whenever `free_memory` is wanted; the other fields never change. */
  DipuStatus (*device_info)(int32_t device, DipuDeviceInfo* info, DipuError* error);
  /* Required. `bytes` is above 0. dipu caches, so calls are few and large. The address is never
   * NULL, keeps the device's alignment, and supports byte offsets. */
  DipuStatus (*allocate)(int32_t device, size_t bytes, void** address, DipuError* error);
  /* Required. `bytes` is what `allocate` was given. No queued work uses the memory any more. */
  DipuStatus (*free)(int32_t device, void* address, size_t bytes, DipuError* error);
  /* Required. Returns when the bytes have arrived, and need not wait for any stream. `bytes` is
   * above 0, either side may be unaligned, and the two do not overlap. */
  DipuStatus (*copy)(int32_t device, DipuCopyKind kind, void* destination, const void* source,
                     size_t bytes, DipuError* error);

  /* Optional. Says from libraries and device nodes alone, without starting the driver or a thread,
   * whether this vendor can run here. DIPU_UNSUPPORTED: no such hardware. Another failure: hardware
   * that cannot be used, which users are told about. Default: present. */
  DipuStatus (*present)(DipuError* error);
  /* Optional. The last call, at exit, with all streams idle; made only after `device_count`. */
  void (*finalize)(void);

  const DipuStreamGroup* streams;
  const DipuPinnedGroup* pinned;
  const DipuExportGroup* memory_export;
  const DipuVirtualMemoryGroup* virtual_memory;
} DipuVendor;

/* What dipu offers a vendor. Valid for the life of the process. */
typedef struct DipuServices {
  size_t struct_size;
  uint32_t abi_major;

  /* One of dipu's settings (docs/settings.md) by its full name, already checked. Booleans are 0
   * or 1, and sizes are bytes. An unknown name gives 0 or "". */
  int64_t (*setting_number)(const char* name);
  const char* (*setting_text)(const char* name);
} DipuServices;

/* The one exported symbol. Returns a table that lives as long as the process. It runs during
 * `import torch_dipu`, even for vendors that are not chosen, so it starts no driver or thread. */
__attribute__((visibility("default"))) const DipuVendor* dipu_vendor_open(
    const DipuServices* services);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size) */

#endif /* DIPU_VENDOR_H_ */
