/* Asking a CPU for memory ahead of its use.
 *
 * Compile time: CALLS_LLVM_PREFETCH, for a compiler without the builtin. */
#pragma once

#define CACHE_LINE_BYTES 64

#if CALLS_LLVM_PREFETCH
void llvm_prefetch(global const char *, int, int, int) __asm__("llvm.prefetch.p1");
#endif

/* OpenCL's own prefetch() does nothing on PoCL, and is slow on Intel's runtime. An address past the end of a
 * buffer is harmless.
 * __has_builtin speaks only for Clang: a translator to SPIR-V ends the process at what it does not know. */
INLINE void prefetch_lines(global const void *first, long spacing_bytes, int count)
{
#if !ALIGNED_ACCESS && (defined(__x86_64__) || defined(__aarch64__)) && __has_builtin(__builtin_prefetch)
    for (int i = 0; i < count; i++)
        __builtin_prefetch((const void *)((size_t)first + i * spacing_bytes), 0, 2);
#elif CALLS_LLVM_PREFETCH
    for (int i = 0; i < count; i++) llvm_prefetch((global const char *)first + i * spacing_bytes, 0, 2, 1);
#endif
}
