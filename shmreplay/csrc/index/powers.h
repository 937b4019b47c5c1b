/* Powers of many numbers at once, in place.
 *
 * They use only +, -, * and /, so every processor gives the same bits, whatever the width of its
 * vectors. A result that is a normal number is within 1e-12 of the true one, relatively. */
#pragma once

#include <stdint.h>

#define POWERS_ERROR 1e-12

/* x ^ exponent. An x below the least normal number counts as 0, and 0 ^ 0 is 1. */
void powers(double *x, int64_t count, double exponent);

/* (1 + rate x) ^ (1 / rate), which for a rate of 0 is e ^ x. */
void compound(double *x, int64_t count, double rate);
