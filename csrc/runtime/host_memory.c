/* The memory that the process can fill. Linux grants more, and then kills the process that uses it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clgemm/context.h"
#include "runtime/system.h"

enum { MAX_PATH_BYTES = 4096 };

/* A missing file, like the word "max", is no limit. */
static uint64_t limit_in(const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file) return UINT64_MAX;
    char text[32];
    const uint64_t limit = fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
    fclose(file);
    return limit ? limit : UINT64_MAX;
}

/* The limits of a control group's ancestors bind it too. In a container, the mount's root is the container's
 * own group, and `group` may not exist. This cuts `group` down. */
static uint64_t apply_limits(uint64_t bytes, const char *mount, char *group, const char *file_name)
{
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        char path[MAX_PATH_BYTES + 64];
        snprintf(path, sizeof path, "%s%s/%s", mount, group, file_name);
        const uint64_t limit = limit_in(path);
        if (limit < bytes) bytes = limit;
    }
    return bytes;
}

uint64_t clg_host_memory_bytes(void)
{
    uint64_t bytes = clg_physical_memory_bytes();
    FILE *groups = fopen("/proc/self/cgroup", "r");
    if (!groups) return bytes;
    /* A line is "number:controllers:group". Version 2 has the number 0, and names no controllers. */
    char line[MAX_PATH_BYTES];
    while (fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        char *group = strchr(line, '/'), *memory = strstr(line, "memory");
        if (group && strncmp(line, "0::", 3) == 0)
            bytes = apply_limits(bytes, "/sys/fs/cgroup", group, "memory.max");
        else if (group && memory && memory < group)
            bytes = apply_limits(bytes, "/sys/fs/cgroup/memory", group, "memory.limit_in_bytes");
    }
    fclose(groups);
    return bytes;
}
