/* The devices of all platforms, and choosing one. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device.h"

enum { MAX_DEVICES = 64 };

/* The rest never changes once is_listed is set. */
static clg_mutex list_lock = CLG_MUTEX_INIT;
static bool is_listed, has_idle_pocl;
static clg_platform_list platforms;
static clg_device devices[MAX_DEVICES];
static int device_count;

static clg_status note_empty_platform(const clg_platform *platform, clg_error *err)
{
    char name[256] = "";
    const cl_int code =
        platform->cl.clGetPlatformInfo(platform->id, CL_PLATFORM_NAME, sizeof name, name, NULL);
    if (code != CL_SUCCESS) return clg_check_shortage(code, "clGetPlatformInfo", err);
    if (strcmp(name, CLG_POCL) != 0) {
        clg_note_omission(&platforms, " The driver %s is installed, but offers no device.", name);
        return CLG_OK;
    }
    has_idle_pocl = true;
    clg_note_omission(&platforms, " PoCL is installed, but offers no device, as when it cannot write its "
                                  "cache: set POCL_CACHE_DIR to a folder that can be written.");
    return CLG_OK;
}

static clg_status add_devices_of(const clg_platform *platform, clg_error *err)
{
    const cl_ulong types = CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR;
    cl_device_id ids[MAX_DEVICES];
    cl_uint count = 0;
    const cl_int code = platform->cl.clGetDeviceIDs(platform->id, types, MAX_DEVICES, ids, &count);
    CLG_TRY(clg_check_shortage(code, "clGetDeviceIDs", err));
    if (code != CL_SUCCESS || count == 0) return note_empty_platform(platform, err);
    for (cl_uint i = 0; i < count && i < MAX_DEVICES && device_count < MAX_DEVICES; i++) {
        clg_device *device = &devices[device_count];
        CLG_TRY(clg_inspect_device(&platform->cl, ids[i], device, err));
        if (device->defect)
            clg_note_omission(&platforms, " %s %s.", device->facts.info.name, device->defect);
        else
            device_count++;
    }
    return CLG_OK;
}

static clg_status list_devices(clg_error *err)
{
    device_count = 0;
    CLG_TRY(clg_list_platforms(&platforms, err));
    for (int i = 0; i < platforms.count; i++) CLG_TRY(add_devices_of(&platforms.platforms[i], err));
    is_listed = true;
    return CLG_OK;
}

clg_status clg_device_count(int *count, clg_error *err)
{
    CLG_TRY(clg_check_not_forked(err));
    clg_lock(&list_lock);
    const clg_status status = is_listed ? CLG_OK : list_devices(err);
    *count = is_listed ? device_count : 0;
    clg_unlock(&list_lock);
    return status;
}

clg_status clg_device_omissions(const char **text, clg_error *err)
{
    int count;
    CLG_TRY(clg_device_count(&count, err));
    *text = platforms.omissions + strspn(platforms.omissions, " ");
    return CLG_OK;
}

static clg_status require_a_device(clg_error *err)
{
    int count;
    CLG_TRY(clg_device_count(&count, err));
    if (count > 0) return CLG_OK;
    static const char advice[] =
        " Install your GPU's driver, or a runtime for the CPU: on x86-64 Linux `pip install intel-opencl-rt "
        "intel-cmplr-lib-rt` (clgemm's \"cpu\" extra), and elsewhere PoCL, as in `apt install "
        "pocl-opencl-icd`.";
    return clg_fail(err, CLG_NO_DEVICE, "no OpenCL device was found.%s%s", platforms.omissions,
                    has_idle_pocl ? "" : advice);
}

static clg_status no_such_device(const char *selector, clg_error *err)
{
    char listing[2048] = "";
    for (int i = 0; i < device_count; i++) {
        const size_t length = strlen(listing);
        snprintf(listing + length, sizeof listing - length, "%s%d: %s (%s)", i ? ", " : "", i,
                 devices[i].facts.info.name, devices[i].facts.info.platform);
    }
    return clg_fail(err, CLG_INVALID, "no device matches '%s'; the devices are %s%s%s", selector, listing,
                    platforms.omissions[0] ? "." : "", platforms.omissions);
}

clg_status clg_device_at(int index, const clg_device **device, clg_error *err)
{
    CLG_TRY(require_a_device(err));
    if (index < 0 || index >= device_count)
        return clg_fail(err, CLG_INVALID, "there is no device %d; the indices are 0 to %d", index,
                        device_count - 1);
    *device = &devices[index];
    return CLG_OK;
}

clg_status clg_device_describe(int index, clg_device_info *info, clg_error *err)
{
    const clg_device *device;
    CLG_TRY(clg_device_at(index, &device, err));
    *info = device->facts.info;
    return CLG_OK;
}

/* In either case. */
static bool contains(const char *text, const char *part)
{
    for (; *text; text++) {
        size_t i = 0;
        while (part[i] && tolower((unsigned char)text[i]) == tolower((unsigned char)part[i])) i++;
        if (!part[i]) return true;
    }
    return false;
}

static bool is_word(const char *text, const char *word)
{
    return strlen(text) == strlen(word) && contains(text, word);
}

static bool matches(int index, const char *selector)
{
    const clg_device_info *info = &devices[index].facts.info;
    char *end;
    const long number = strtol(selector, &end, 10);
    /* A larger number is part of a name, such as 4090. */
    if (end != selector && !*end && number < MAX_DEVICES) return number == index;
    if (is_word(selector, "gpu")) return info->type == CLG_DEVICE_GPU;
    if (is_word(selector, "cpu")) return info->type == CLG_DEVICE_CPU;
    return contains(info->name, selector) || contains(info->platform, selector);
}

static bool is_preferred(const clg_device *a, const clg_device *b)
{
    if (a->is_last_resort != b->is_last_resort) return b->is_last_resort;
    const clg_device_type a_type = a->facts.info.type, b_type = b->facts.info.type;
    return a_type != b_type ? a_type < b_type : a->strength > b->strength;
}

clg_status clg_device_find(const char *selector, int *index, clg_error *err)
{
    CLG_TRY(require_a_device(err));
    const char *wanted = selector ? selector : getenv("CLGEMM_DEVICE");
    *index = -1;
    for (int i = 0; i < device_count; i++)
        if ((!wanted || !*wanted || matches(i, wanted)) &&
            (*index < 0 || is_preferred(&devices[i], &devices[*index])))
            *index = i;
    if (*index >= 0) return CLG_OK;
    const clg_status status = no_such_device(wanted, err);
    return selector ? status : clg_in_context(err, status, "CLGEMM_DEVICE");
}
