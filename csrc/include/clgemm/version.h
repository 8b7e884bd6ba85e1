/* The version of these headers. A program needs a library of the same major and minor version. */
#ifndef CLGEMM_VERSION_H
#define CLGEMM_VERSION_H

#define CLG_VERSION_MAJOR 0
#define CLG_VERSION_MINOR 2
#define CLG_VERSION_PATCH 0

/* One number for comparisons: 1.2.3 is 10203. */
#define CLG_VERSION (CLG_VERSION_MAJOR * 10000 + CLG_VERSION_MINOR * 100 + CLG_VERSION_PATCH)

#endif
