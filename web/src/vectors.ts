/** From an embedding to the integers that are encrypted. Each step gives what the Python package gives. */

import { VeilmatchError } from "./errors.js";

const SCALE = 250;

export function dot(left: ArrayLike<number>, right: ArrayLike<number>): number {
  let sum = 0;
  for (let at = 0; at < left.length; at++) sum += left[at] * right[at];
  return sum;
}

/** Dividing by the largest entry first keeps very large and very small values within the range of a float. */
export function unit(vector: Float64Array): Float64Array {
  const largest = vector.reduce((most, value) => Math.max(most, Math.abs(value)), 0) || 1;
  const scaled = vector.map((value) => value / largest);
  const length = Math.max(Math.sqrt(dot(scaled, scaled)), 1);
  return scaled.map((value) => value / length);
}

/** Scales to length 1, subtracts the mean, multiplies by the matrix unless that is empty, and scales again. */
export function preprocess(embedding: ArrayLike<number>, mean: Float32Array, matrix: Float32Array): Float64Array {
  const values = Array.from(embedding ?? []);
  if (values.length !== mean.length) {
    throw invalid(
      `has ${values.length} dimensions, but the collection holds ${mean.length}; use the collection's model`,
    );
  }
  if (!values.every(Number.isFinite)) throw invalid("holds NaN, infinity, or something that is not a number");
  if (values.every((value) => value === 0)) throw invalid("is a zero vector, which has no direction to compare");
  const centred = unit(Float64Array.from(values)).map((value, at) => value - mean[at]);
  if (centred.every((value) => value === 0))
    throw invalid("equals the mean of the calibration data, so it is nobody's");
  if (!matrix.length) return unit(centred);
  const columns = matrix.length / mean.length;
  return unit(
    Float64Array.from({ length: columns }, (_, column) =>
      centred.reduce((sum, value, row) => sum + value * matrix[row * columns + column], 0),
    ),
  );
}

/** Rounds every entry towards zero, then away from it in the order of the remainders, until the length is right. */
export function quantise(vector: Float64Array): number[] {
  const magnitudes = Array.from(vector, (value) => Math.abs(value) * SCALE);
  const rounded = magnitudes.map(Math.floor);
  const remainders = magnitudes.map((value, at) => value - rounded[at]);
  let shortfall = SCALE ** 2 - dot(rounded, rounded);
  for (const at of [...remainders.keys()].sort((a, b) => remainders[b] - remainders[a])) {
    const gain = 2 * rounded[at] + 1;
    if (gain / 2 >= shortfall) break;
    rounded[at] += 1;
    shortfall -= gain;
  }
  return rounded.map((value, at) => (vector[at] < 0 ? -value : value));
}

function invalid(fault: string): VeilmatchError {
  return new VeilmatchError("INVALID_INPUT", `the embedding ${fault}`);
}
