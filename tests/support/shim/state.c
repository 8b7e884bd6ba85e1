/* The count of calls, and the sets of what is alive. Transfers call in from several threads. */
#include <pthread.h>
#include <stdlib.h>

#include "base/checked.h"
#include "shim.h"

shim_state shim;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

bool shim_fails(const char *name)
{
    pthread_mutex_lock(&lock);
    const bool fails = shim.calls >= shim.first_failure && shim.calls < shim.end_failure;
    if (fails && !shim.failed_call) shim.failed_call = name;
    shim.calls++;
    pthread_mutex_unlock(&lock);
    return fails;
}

static int find(const shim_set *set, uintptr_t address)
{
    int i = set->count - 1;
    while (i >= 0 && set->items[i].address != address) i--;
    return i;
}

void shim_add(shim_set *set, int64_t *total, uintptr_t address, int64_t amount)
{
    pthread_mutex_lock(&lock);
    if (set->count == CLG_COUNT(set->items)) abort();
    set->items[set->count].address = address;
    set->items[set->count++].amount = amount;
    *total += amount;
    pthread_mutex_unlock(&lock);
}

bool shim_remove(shim_set *set, int64_t *total, uintptr_t address)
{
    pthread_mutex_lock(&lock);
    const int i = find(set, address);
    if (i >= 0) {
        *total -= set->items[i].amount;
        set->items[i] = set->items[--set->count];
    }
    pthread_mutex_unlock(&lock);
    return i >= 0;
}

bool shim_has(const shim_set *set, uintptr_t address)
{
    pthread_mutex_lock(&lock);
    const bool has = find(set, address) >= 0;
    pthread_mutex_unlock(&lock);
    return has;
}
