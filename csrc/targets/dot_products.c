/* Which instructions for 8-bit products a device claims. The self-check has the last word. */
#include "targets/dot_products.h"

#include <string.h>

#include "base/checked.h"

/* AMD's runtime names a device by its instruction set. */
static unsigned amd_capabilities(const char *name)
{
    static const char *const with_sdot4[] = {"gfx906", "gfx908",  "gfx90a",  "gfx94",
                                             "gfx95",  "gfx1011", "gfx1012", "gfx103"};
    if (strncmp(name, "gfx11", 5) == 0 || strncmp(name, "gfx12", 5) == 0) return CLG_CAP_SUDOT4;
    for (int i = 0; i < CLG_COUNT(with_sdot4); i++)
        if (strncmp(name, with_sdot4[i], strlen(with_sdot4[i])) == 0) return CLG_CAP_SDOT4;
    return 0;
}

unsigned clg_dot_capabilities(const char *name, const char *extensions)
{
    return amd_capabilities(name) |
           (strstr(extensions, "cl_khr_integer_dot_product") ? CLG_CAP_KHRONOS_DOT : 0) |
           (strstr(extensions, "cl_arm_integer_dot_product_accumulate_int8") ? CLG_CAP_ARM_DOT : 0);
}

unsigned clg_older_nvidia_capabilities(const char *name, unsigned major, unsigned minor)
{
    const unsigned version = 10 * major + minor;
    /* The GTX 16 series and the small Quadros of version 7.5 only imitate tensor cores, and slowly. */
    const bool has_tensor_cores =
        version > 75 ||
        (version == 75 && (strstr(name, "RTX") || strstr(name, "Tesla") || strstr(name, "T4G")));
    return (version >= 61 ? CLG_CAP_DP4A : 0) | (has_tensor_cores ? CLG_CAP_TURING : 0);
}
