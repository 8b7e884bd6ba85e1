#if SUMS_ARE_INTEGERS
#define TOTAL_T uint
#else
#define TOTAL_T float
#endif
#if !MMA_IS_FLOAT
#undef SUM_T
#define SUM_T uint
#endif
