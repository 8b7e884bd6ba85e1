/* The scales of OCP's MX formats: 2^(code - 127), and NaN for 255. They are made on the host, so there is no
 * encoder. */
DEFINE_STORAGE(e8m0bits, uchar)
#define DECODE_e8m0bits(n, bits) JOIN(from_e8m0_, n)(bits)

/* Both ends of the range set the top bit of the mantissa. */
#define DEFINE_E8M0_DECODER(n, type)                                                                         \
    INLINE VECTOR(float, n) from_e8m0_##n(VECTOR(type, n) stored)                                            \
    {                                                                                                        \
        const VECTOR(int, n) code = CONVERT(int, n)(stored), bits = code << 23;                              \
        return AS(float, n)(((code + 1) & 0xFE) == 0 ? bits | 0x400000 : bits);                              \
    }
FOR_EACH_WIDTH(DEFINE_E8M0_DECODER, e8m0bits)
