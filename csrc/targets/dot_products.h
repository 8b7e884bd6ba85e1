#ifndef CLG_TARGETS_DOT_PRODUCTS_H
#define CLG_TARGETS_DOT_PRODUCTS_H

#include "base/target.h"

/* The forms of dot4.cl that a device's name and its list of extensions promise. */
unsigned clg_dot_capabilities(const char *name, const char *extensions);
/* What NVIDIA had before compute capability 8.0, which later devices have too. */
unsigned clg_older_nvidia_capabilities(const char *name, unsigned major, unsigned minor);

#endif
