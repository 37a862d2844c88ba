/** The Python package's check of an aligned face, measure for measure. docs/specification/photo-check.md describes each. */

import { VeilmatchError } from "../errors.js";
import { dot, unit } from "../vectors.js";
import { blurred, draw, type Frame, face, type Grey, throughLens, unrecognisable } from "./drawing.js";
import { BILINEAR, mean, type Picture, resize } from "./pictures.js";

/** Its quality is 0 at the limit, 1 at what a good photo has, and negative for a poor photo. */
export interface Measure {
  quality: number;
  fault: string;
}

type Region = readonly [top: number, bottom: number, left: number, right: number];

const SIDE = 64;
const PATCH: Frame = { size: SIDE, eyeHeight: 0.25, eyeDistance: 0.5 };
const INNER: Region = [4, 60, 8, 56];
const EYES: Region[] = [
  [10, 22, 9, 23],
  [10, 22, 41, 55],
];
/** Steps within the patch's array, each with the relative sharpness that a face has in that direction. */
const DIRECTIONS = [
  [1, 1],
  [SIDE, 1.1],
  [SIDE + 1, 1.25],
  [SIDE - 1, 1.25],
];
const TINY = 1e-9;
const [REACH, STEP] = [1.15, 0.3];
const NOBODY =
  "the model cannot tell this face from others; use a sharp, well-lit photo of the whole face, from the front";

const COVERED =
  "the model finds nothing in the lower face; take off any mask or scarf, and face the camera in even light";
const DISTORTED = "the face bulges, as through a wide lens from close by; step back, or use another camera";
/** Under one good photo in 1,000 has this cosine with the way that a wide lens moves an embedding. */
const BULGED = 0.36;
/** How far below the eyes, in eye distances, a mask may begin. */
const NOSE = 0.35;

let drawnShading: Grey | undefined;

/** What the pixels show. Causes come before their effects, so that the first measure that fails names what is wrong. */
export function defects(crop: Picture, frame: Frame): Measure[] {
  const patch = patchOf(crop, frame);
  const [darkest, lightest] = [5, 95].map((percent) => percentile(within(patch, INNER), percent));
  const [contrast, smooth] = [lightest - darkest + 1, blurred(patch, 0.7)];
  const noise =
    percentile(
      pairwise(curvature(patch, 1), curvature(patch, SIDE), (a, b) => Math.abs(a + b)),
      50,
    ) / contrast;
  const features = pairwise(blurred(patch, 1), blurred(patch, 2.5), (a, b) => (a - b) / contrast);
  const spreadOf = (region: Region) => spread(within(features, region));
  const faint = lightest < 96 ? "too dark; add light" : "washed out; avoid glare, haze and light from behind";
  const blank =
    lightest >= 250
      ? "the face is overexposed; use less light"
      : "parts of the face are blank, as if covered, cut off, pixelated or heavily compressed; show the whole face, and use the original photo";
  drawnShading ??= shading(draw(PATCH, face));
  return [
    measure(contrast, 28, 110, `the face is ${faint}`),
    measure(noise, 0.13, 0.055, "the face is too noisy; add light, or use a better camera"),
    measure(sharpness(smooth), 0.09, 0.13, "the face is blurred or enlarged; hold still, focus, and move closer"),
    measure(edges(smooth), 1.35, 1.75, "the face shows more grain than detail; add light, and focus"),
    measure(texture(patch), 0.14, 0.36, blank),
    measure(
      Math.min(...EYES.map(spreadOf)),
      0.011,
      0.057,
      "an eye cannot be seen; take off dark glasses, and face the camera",
    ),
    measure(twist(smooth), 0.255, 0.345, "the face is pixelated or streaked; hold still, and use the original"),
    measure(
      dot(shading(patch), drawnShading),
      -0.1,
      0.55,
      "it does not look like a face; face the camera in even light",
    ),
  ];
}

/**
 * A model gives much the same embedding to all pictures that it cannot recognise, and often a shorter one. This learns
 * both from drawings, and returns the function that measures an embedding by them.
 */
export async function recognisability(
  embed: (crop: Picture) => Promise<Float64Array>,
  frame: Frame,
  byChance: number,
): Promise<(crop: Picture, embedding: Float64Array) => Promise<Measure[]>> {
  const cropOf = (grey: Grey): Picture => {
    const data = Uint8ClampedArray.from({ length: 4 * grey.length }, (_, at) => grey[at >> 2]);
    return { width: frame.size, height: frame.size, data };
  };
  const [whole, lower]: Float64Array[][] = [[], []];
  for (const crop of [draw(frame, face), ...unrecognisable(frame)].map(cropOf)) {
    if (whole.length) lower.push(unit(await embed(lowerFace(crop, frame))));
    whole.push(await embed(crop));
  }
  const [centre, limit] = surroundings(whole.slice(1).map(unit), byChance);
  const masked = surroundings(lower, byChance);
  const [plainLength, ...spoiledLengths] = whole.map((each) => Math.hypot(...each));
  // A wide lens moves all faces' embeddings one way, and the drawing's too.
  const wide = unit(await embed(cropOf(throughLens(frame, 0.2))));
  const narrow = unit(await embed(cropOf(throughLens(frame, -0.1))));
  const bulge = unit(wide.map((value, at) => value - narrow[at]));
  return async (crop, embedding) => {
    const below = unit(await embed(lowerFace(crop, frame)));
    return [
      nearness(below, ...masked, COVERED),
      // A bold print on a mask moves it away from the drawings' lower halves, but not from the whole drawings.
      nearness(below, centre, limit + STEP * (1 - limit), COVERED),
      nearness(unit(embedding), centre, limit, NOBODY),
      ...(mean(spoiledLengths) < 0.8 * plainLength
        ? [measure(Math.hypot(...embedding), mean(spoiledLengths), plainLength, NOBODY)]
        : []),
      measure(dot(unit(embedding), bulge), BULGED, BULGED / 2, DISTORTED),
    ];
  };
}

/** Returns the centre of these unit embeddings, and the cosine with it from which another counts as one of them. */
function surroundings(spoiled: Float64Array[], byChance: number): [centre: Float64Array, limit: number] {
  const apart = 1 - mean(spoiled.flatMap((one, at) => spoiled.slice(at + 1).map((other) => dot(one, other))));
  const centre = spoiled[0].map((_, at) => mean(spoiled.map((each) => each[at])));
  const limit = Math.max((1 - REACH * apart) / Math.hypot(...centre), byChance);
  if (!(limit <= 1 - 1e-6)) {
    throw new VeilmatchError(
      "INVALID_INPUT",
      "the model tells no pictures apart; check its file, and its mean and scale",
    );
  }
  return [unit(centre), limit];
}

function nearness(embedding: Float64Array, centre: Float64Array, limit: number, fault: string): Measure {
  return measure(dot(embedding, centre), limit, limit - STEP * (1 - limit), fault);
}

/** With the eyes hidden too, a masked face leaves a model nobody to recognise, whatever the mask is like. */
function lowerFace({ width, height, data }: Picture, { size, eyeHeight, eyeDistance }: Frame): Picture {
  const rows = Math.ceil((eyeHeight + NOSE * eyeDistance) * size - 0.5);
  return { width, height, data: Uint8ClampedArray.from(data).fill(128, 0, 4 * rows * width) };
}

export function sharpnessOf(crop: Picture, frame: Frame): number {
  return sharpness(blurred(patchOf(crop, frame), 0.7));
}

function measure(value: number, limit: number, usual: number, fault: string): Measure {
  return { quality: (value - limit) / (usual - limit), fault };
}

function patchOf({ width, height, data }: Picture, frame: Frame): Grey {
  const [middle, eyes, apart] = [0.5, frame.eyeHeight, frame.eyeDistance].map((share) => share * frame.size);
  const grey = Float64Array.from(
    { length: width * height },
    (_, at) => 0.299 * data[4 * at] + 0.587 * data[4 * at + 1] + 0.114 * data[4 * at + 2],
  );
  const box = [middle - apart, eyes - apart / 2, middle + apart, eyes + 1.5 * apart] as const;
  return Float64Array.from(resize({ width, height, data: grey }, SIDE, SIDE, box, BILINEAR).data);
}

function sharpness(smooth: Grey): number {
  return Math.min(
    ...DIRECTIONS.map(([step, relative]) => rms(curvature(smooth, step)) / rms(curvature(smooth, 4 * step)) / relative),
  );
}

function edges(smooth: Grey): number {
  const detail = pairwise(curvature(smooth, 1), curvature(smooth, SIDE), (a, b) => Math.abs(a) + Math.abs(b));
  return rms(detail) / (percentile(detail, 50) + TINY);
}

function texture(patch: Grey): number {
  const slopes = over(INNER, (at) => Math.hypot(patch[at + SIDE] - patch[at], patch[at + 1] - patch[at]));
  return percentile(slopes, 20) / (mean(slopes) + TINY);
}

function twist(smooth: Grey): number {
  const both = over(INNER, (at) => smooth[at + SIDE + 1] - smooth[at + SIDE] - smooth[at + 1] + smooth[at]);
  return rms(both) / Math.hypot(rms(curvature(smooth, 1)), rms(curvature(smooth, SIDE)));
}

function shading(patch: Grey): Grey {
  const band = pairwise(blurred(patch, 3), blurred(patch, 8), (a, b) => a - b);
  const power = blurred(
    band.map((value) => value ** 2),
    8,
  );
  const even = over(INNER, (at) => band[at] / (Math.sqrt(power[at]) + 2));
  const centre = mean(even);
  return unit(even.map((value) => value - centre));
}

function curvature(patch: Grey, step: number): Float64Array {
  return over(INNER, (at) => patch[at - step] - 2 * patch[at] + patch[at + step]);
}

function within(patch: Grey, region: Region): Float64Array {
  return over(region, (at) => patch[at]);
}

/** `value` gets the index in the patch of each pixel of the region. */
function over([top, bottom, left, right]: Region, value: (at: number) => number): Float64Array {
  const width = right - left;
  return Float64Array.from({ length: (bottom - top) * width }, (_, k) =>
    value((top + Math.floor(k / width)) * SIDE + left + (k % width)),
  );
}

function pairwise(left: Float64Array, right: Float64Array, combine: (a: number, b: number) => number): Float64Array {
  return left.map((value, at) => combine(value, right[at]));
}

function rms(values: Float64Array): number {
  return Math.sqrt(dot(values, values) / values.length) + TINY;
}

/** The median absolute deviation. */
function spread(values: Float64Array): number {
  const median = percentile(values, 50);
  return percentile(
    values.map((value) => Math.abs(value - median)),
    50,
  );
}

function percentile(values: Float64Array, percent: number): number {
  const [sorted, place] = [values.toSorted(), ((values.length - 1) * percent) / 100];
  return sorted[Math.floor(place)] + (place % 1) * (sorted[Math.ceil(place)] - sorted[Math.floor(place)]);
}
