/* Ctrl-C during long work. */
#include "binding.h"

/* An exception that a handler raises stays set on this thread, for check() to find. */
static bool handler_raised(void *Py_UNUSED(argument))
{
    const PyGILState_STATE state = PyGILState_Ensure();
    const int status = PyErr_CheckSignals();
    PyGILState_Release(state);
    return status < 0;
}

const clg_interrupt on_signal = {handler_raised, NULL};

int await_long_work(const Device *device)
{
    int status = 0;
    if (clg_context_is_busy(device->ctx))
        WITHOUT_GIL(status, clg_context_wait(device->ctx, &on_signal, &err));
    return status;
}
