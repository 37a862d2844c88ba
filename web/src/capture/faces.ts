/**
 * Finds the one face of a picture, aligns it, judges it and embeds it, as the Python package does. A camera is upright
 * and near, so this leaves out Python's search for a turned or a tiny face.
 */

import { VeilmatchError } from "../errors.js";
import { requireCrypto } from "../support.js";
import type { Frame } from "./drawing.js";
import { type Face, type ModelSource, Networks } from "./networks.js";
import { BICUBIC, fit, type Picture, type Point, resize, undo, warp } from "./pictures.js";
import { defects, type Measure, recognisability, sharpnessOf } from "./quality.js";

export interface Acquired {
  embedding: Float64Array;
  /** It is 0 at the limit of what is accepted, and about 1 for a very good photo. */
  quality: number;
  /** In the picture's pixels. */
  face: { centre: Point; width: number };
}

/** The picture does not show exactly one face that can be recognised. The message says why, and what to do. */
export class UnusablePhotoError extends VeilmatchError {
  override readonly name = "UnusablePhotoError";

  constructor(message: string) {
    super("INVALID_INPUT", message);
  }
}

/** A part of a picture, scaled. It is black where it reaches past the picture's edge. */
interface View {
  picture: Picture;
  corner: Point;
  scale: number;
}

/** Where ArcFace's training crops of 112 × 112 have them. */
const LANDMARKS: Point[] = [
  [38.2946, 51.6963],
  [73.5318, 51.5014],
  [56.0252, 71.7366],
  [41.5493, 92.3655],
  [70.7299, 92.2041],
];
const [SMALLEST_FACE, LARGEST_FACE] = [40, 110];
/** A bystander has under these shares of the main face's width or sharpness. The last is a sharpness itself. */
const [FAR_SMALLER, FAR_SOFTER, BLURRED] = [0.5, 0.75, 0.1];
const MOST_COMPARED = 4;
const [FIRST_SIDE, CLOSE_UP_SIDE, SETTLING_SIDE, ROUNDS] = [640, 112, 96, 3];
/** A level of brightness, out of 255. */
const DARK = 56;
const SETTLING = LANDMARKS.map(
  ([x, y]): Point => [0.8 * (x - 56) + SETTLING_SIDE / 2, 0.8 * (y - 64) + SETTLING_SIDE / 2],
);
/** The cosine that a good photo can have with the pictures that a model cannot recognise. */
const BY_CHANCE = { onnx: 0.22, sface: 0.363 };

export class FaceModel {
  private constructor(
    private readonly networks: Networks,
    private readonly frame: Frame,
    private readonly recognised: (crop: Picture, embedding: Float64Array) => Promise<Measure[]>,
  ) {}

  static async load(source: ModelSource): Promise<FaceModel> {
    await requireCrypto();
    const networks = await Networks.load(source);
    const frame = { size: networks.feeding.size, eyeHeight: 0.461, eyeDistance: 0.315 };
    return new FaceModel(
      networks,
      frame,
      await recognisability((crop) => networks.embed(crop), frame, BY_CHANCE[source.extractor]),
    );
  }

  /** Identifies the weights and their settings. Give it to `seal`, which holds it against the collection's. */
  get digest(): string {
    return this.networks.digest;
  }

  /** Rejects with `UnusablePhotoError` if another frame may do better. Wait for one call before the next. */
  async embed(picture: Pick<ImageData, "width" | "height" | "data">): Promise<Acquired> {
    const [view, faces] = await this.find(picture);
    const crops: Picture[] = [];
    for (const each of faces.slice(0, MOST_COMPARED)) crops.push(await this.aligned(picture, view, each));
    let counted = [...faces.keys()];
    if (faces.length > 1 && faces.length === crops.length) {
      const sharpness = crops.map((each) => sharpnessOf(each, this.frame));
      const sharpest = Math.max(...sharpness);
      // A blurred face that is plainly the nearest may be the one that is meant, so it still counts.
      const [least, near] = [Math.min(FAR_SOFTER * sharpest, BLURRED), 1.25 * faces[sharpness.indexOf(sharpest)].width];
      counted = counted.filter((at) => sharpness[at] >= least || faces[at].width > near);
    }
    if (counted.length > 1) throw new UnusablePhotoError(`it shows ${counted.length} faces; come one at a time`);
    const [face, crop] = [faces[counted[0]], crops[counted[0]]];
    const embedding = await this.networks.embed(crop);
    const measures = [...defects(crop, this.frame), ...(await this.recognised(crop, embedding))];
    const failed = measures.find(({ quality }) => !(quality >= 0));
    if (failed) throw new UnusablePhotoError(failed.fault);
    return { embedding, quality: Math.min(...measures.map(({ quality }) => quality)), face };
  }

  private async aligned(picture: Picture, view: View, face: Face): Promise<Picture> {
    const scale = Math.min(LARGEST_FACE / face.width, 1);
    const near =
      view.scale === scale ? view : viewOf(picture, face.centre, [1.25 * face.width, 1.25 * face.width], scale);
    const landmarks = face.landmarks.map(
      ([x, y]): Point => [(x - near.corner[0]) * scale, (y - near.corner[1]) * scale],
    );
    const { size } = this.frame;
    const targets = LANDMARKS.map(([x, y]): Point => [(x * size) / 112, (y * size) / 112]);
    return warp(near.picture, fit(await this.settled(near.picture, landmarks), targets), size, size);
  }

  /** Returns the largest face first, and then the others that are not far smaller. */
  private async find(picture: Picture): Promise<[View, Face[]]> {
    for (const view of viewsOf(picture)) {
      const place = ([x, y]: Point): Point => [x / view.scale + view.corner[0], y / view.scale + view.corner[1]];
      const faces = (await this.networks.detect(view.picture))
        .map(({ centre, width, landmarks }) => ({
          centre: place(centre),
          width: width / view.scale,
          landmarks: landmarks.map(place),
        }))
        .sort((a, b) => b.width - a.width);
      const usable = faces.filter(({ width }) => width >= Math.max(SMALLEST_FACE, FAR_SMALLER * faces[0].width));
      if (usable.length) return [view, usable];
      if (faces.length) throw new UnusablePhotoError("the face is too small; move closer");
    }
    if (isDark(picture)) throw new UnusablePhotoError("the picture is too dark; add light, or uncover the camera");
    throw new UnusablePhotoError("no face was found; look straight at the camera");
  }

  /** YuNet's landmarks move with the size and place of a face. So they are found again in the face that they align. */
  private async settled(picture: Picture, first: Point[]): Promise<Point[]> {
    let landmarks = first;
    for (let round = 0; round < ROUNDS; round++) {
      const map = fit(landmarks, SETTLING);
      const faces = await this.networks.detect(warp(picture, map, SETTLING_SIDE, SETTLING_SIDE));
      const middle = faces.find(
        ({ centre: [x, y] }) => Math.hypot(x - SETTLING_SIDE / 2, y - SETTLING_SIDE / 2) < SETTLING_SIDE / 4,
      );
      landmarks = middle?.landmarks.map((point) => undo(map, point)) ?? landmarks;
    }
    return landmarks;
  }
}

/** A lamp or a window can light up a twentieth of a picture in which nothing else can be seen. */
function isDark({ data }: Picture): boolean {
  let lit = 0;
  for (let at = 0; at < data.length; at += 4) lit += +(Math.max(data[at], data[at + 1], data[at + 2]) >= DARK);
  return lit < data.length / 4 / 20;
}

/** Yields the look that serves most pictures, and one for a face that fills the frame. */
function* viewsOf(picture: Picture): Generator<View> {
  const half: Point = [picture.width / 2, picture.height / 2];
  const side = Math.max(picture.width, picture.height);
  yield side <= FIRST_SIDE ? { picture, corner: [0, 0], scale: 1 } : viewOf(picture, half, half, FIRST_SIDE / side);
  yield viewOf(picture, half, [half[0] + side / 2, half[1] + side / 2], CLOSE_UP_SIDE / side);
}

function viewOf(picture: Picture, centre: Point, reach: Point, scale: number): View {
  const [x, y] = [picture.width, picture.height].map((side, axis) => {
    const size = Math.max(Math.round(side * scale), 1);
    const first = Math.round((centre[axis] - reach[axis]) * scale);
    const last = Math.max(Math.round((centre[axis] + reach[axis]) * scale), first + 1);
    const start = Math.min(Math.max(first, 0), size - 1);
    const stop = Math.min(Math.max(last, start + 1), size);
    return { first, last, start, stop, from: (start / size) * side, to: (stop / size) * side };
  });
  const part = resize(picture, x.stop - x.start, y.stop - y.start, [x.from, y.from, x.to, y.to], BICUBIC);
  const framed = warp(
    part,
    { a: [1, 0], b: [x.start - x.first, y.start - y.first] },
    x.last - x.first,
    y.last - y.first,
  );
  return { picture: framed, corner: [x.first / scale, y.first / scale], scale };
}
