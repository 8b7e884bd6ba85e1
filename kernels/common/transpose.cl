/* Transposes a square of a CPU's vectors.
 *
 * Compile time: EPILOGUE_WIDTH (a vector's lanes). */
#pragma once

#include "operand/epilogue.cl"

/* Each round moves every word's place, as a binary number, round by one bit. */
INLINE void transpose(acc_vec square[EPILOGUE_WIDTH])
{
    NOT_UNROLLED
    for (int round = 1; round < EPILOGUE_WIDTH; round *= 2) {
        acc_vec next[EPILOGUE_WIDTH];
        UNROLLED
        for (int i = 0; i < EPILOGUE_WIDTH / 2; i++) {
            next[i] = (acc_vec)(square[2 * i].even, square[2 * i + 1].even);
            next[i + EPILOGUE_WIDTH / 2] = (acc_vec)(square[2 * i].odd, square[2 * i + 1].odd);
        }
        UNROLLED
        for (int i = 0; i < EPILOGUE_WIDTH; i++) square[i] = next[i];
    }
}
