/* For generating wrappers from a list of functions. */
#ifndef SHIM_EACH_H
#define SHIM_EACH_H

/* clang-format off */
#define EACH_1(f, type) f(type, a1)
#define EACH_2(f, type, ...) f(type, a2), EACH_1(f, __VA_ARGS__)
#define EACH_3(f, type, ...) f(type, a3), EACH_2(f, __VA_ARGS__)
#define EACH_4(f, type, ...) f(type, a4), EACH_3(f, __VA_ARGS__)
#define EACH_5(f, type, ...) f(type, a5), EACH_4(f, __VA_ARGS__)
#define EACH_6(f, type, ...) f(type, a6), EACH_5(f, __VA_ARGS__)
#define EACH_7(f, type, ...) f(type, a7), EACH_6(f, __VA_ARGS__)
#define EACH_8(f, type, ...) f(type, a8), EACH_7(f, __VA_ARGS__)
#define EACH_9(f, type, ...) f(type, a9), EACH_8(f, __VA_ARGS__)
#define EACH_10(f, type, ...) f(type, a10), EACH_9(f, __VA_ARGS__)
#define EACH_11(f, type, ...) f(type, a11), EACH_10(f, __VA_ARGS__)
#define EACH_12(f, type, ...) f(type, a12), EACH_11(f, __VA_ARGS__)
#define EACH_13(f, type, ...) f(type, a13), EACH_12(f, __VA_ARGS__)
#define EACH_14(f, type, ...) f(type, a14), EACH_13(f, __VA_ARGS__)
#define FIFTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, chosen, ...) chosen
#define COUNT(...) FIFTEENTH(__VA_ARGS__, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
/* Applies f to each parameter's type and a name for it. */
#define EACH(f, ...) JOIN(EACH_, COUNT(__VA_ARGS__))(f, __VA_ARGS__)

#define DECLARE(type, name) __typeof__(type) name
#define PASS(type, name) name
/* clang-format on */

#endif
