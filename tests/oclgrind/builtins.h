/* Included before every program, to make up for two gaps in Oclgrind 21.10. */

/* It does not know this builtin, which reads nothing. */
#define __builtin_prefetch(address, writes, locality)

/* With an integer vector, it reads a scalar bound as though that were a vector too. */
#define LIKE(x, value) ((__typeof__(x))(value))
#define min(x, y) min(x, LIKE(x, y))
#define max(x, y) max(x, LIKE(x, y))
#define clamp(x, low, high) clamp(x, LIKE(x, low), LIKE(x, high))
