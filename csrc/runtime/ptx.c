#include "runtime/ptx.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

static void splice(char *at, size_t removed, const char *text)
{
    const size_t added = strlen(text);
    memmove(at + added, at + removed, strlen(at + removed) + 1);
    memcpy(at, text, added); /* NOLINT(bugprone-not-null-terminated-result): it lands within a string. */
}

bool clg_reveal_sm90a(char *ptx)
{
    static const char marker[] = "//sm90a", target[] = ".target sm_90";
    for (char *at = strstr(ptx, marker); at; at = strstr(at, marker)) memset(at, ' ', sizeof marker - 1);
    char *end = strstr(ptx, target);
    if (end && end[sizeof target - 1] != 'a') splice(end + sizeof target - 1, 0, "a");
    return end != NULL;
}

/* OpenCL passes a launch's first group, its first work-item and its count of groups in registers that CUDA
 * leaves unset. */
static clg_status replace_environment(char *ptx, clg_error *err)
{
    static const char stem[] = "%envreg";
    static const char *const meanings[] = {[0] = "0", [3] = "0", [6] = "%nctaid.x"};
    int growths = 0;
    for (char *at = strstr(ptx, stem), *end; at; at = strstr(at, stem)) {
        const unsigned long number = strtoul(at + sizeof stem - 1, &end, 10);
        if (number >= CLG_COUNT(meanings) || !meanings[number] ||
            (growths += number == 6) > CLG_PTX_SPARE_BYTES / 4)
            return clg_fail(err, CLG_DEVICE_ERROR,
                            "the OpenCL driver's PTX reads %%envreg%lu, which CUDA cannot supply", number);
        splice(at, (size_t)(end - at), meanings[number]);
    }
    return CLG_OK;
}

/* CUDA gives more than 48 KiB only to an array of dynamic size, which the largest therefore becomes. */
static clg_status make_shared_dynamic(char *ptx, size_t *shared_bytes, clg_error *err)
{
    enum { MOST_STATIC_BYTES = 48 << 10 };
    static const char keyword[] = ".shared .align ";
    char *largest = NULL, declaration[CLG_PTX_SPARE_BYTES / 2], name[CLG_PTX_SPARE_BYTES / 4];
    size_t total_bytes = 0, largest_bytes = 0, bytes;
    for (char *at = strstr(ptx, keyword); at; at = strstr(at + 1, keyword)) {
        unsigned alignment;
        /* NOLINTNEXTLINE(cert-err34-c): the driver wrote the numbers. */
        if (sscanf(at, ".shared .align %u .b8 %127[^[;][%zu]", &alignment, name, &bytes) != 3) continue;
        total_bytes += bytes;
        if (bytes <= largest_bytes) continue;
        largest = at, largest_bytes = bytes;
        snprintf(declaration, sizeof declaration, "\n.extern .shared .align %u .b8 %s[];", alignment, name);
    }
    *shared_bytes = total_bytes > MOST_STATIC_BYTES ? largest_bytes : 0;
    if (!*shared_bytes) return CLG_OK;
    char *header = strstr(ptx, ".address_size");
    if (!header || !largest)
        return clg_fail(err, CLG_DEVICE_ERROR, "the OpenCL driver's PTX has no .address_size");
    memset(largest, ' ', strcspn(largest, ";") + 1);
    splice(header + strcspn(header, "\n"), 0, declaration);
    return CLG_OK;
}

clg_status clg_adapt_ptx_to_cuda(char *ptx, size_t *shared_bytes, clg_error *err)
{
    CLG_TRY(replace_environment(ptx, err));
    return make_shared_dynamic(ptx, shared_bytes, err);
}
