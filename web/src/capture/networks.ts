/** The two ONNX networks: YuNet, which finds faces and their landmarks, and the embedder. */

import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { env, InferenceSession, Tensor } from "onnxruntime-web/wasm";

import { type Bytes, frame, hex } from "../bytes.js";
import { VeilmatchError } from "../errors.js";
import type { Picture, Point } from "./pictures.js";

/** The settings of a user's own model, as in its `onnx.toml`. */
interface Feeding {
  size: number;
  channels: "RGB" | "BGR";
  mean: readonly [number, number, number];
  scale: readonly [number, number, number];
}

/** Where the files are. Serve them with the page, and not from the gateway. */
export type ModelSource = {
  /** The URL of ONNX Runtime's ort-wasm-simd-threaded.wasm. */
  runtime: string;
  /** The URL of face_detection_yunet_2023mar.onnx. */
  detector: string;
  /** The URL of the embedder. */
  model: string;
} & (
  | { extractor: "sface" }
  | (Feeding & {
      extractor: "onnx";
      /** The names of any files beside the embedder in which it keeps its weights. */
      weights?: readonly string[];
    })
);

export interface Face {
  centre: Point;
  width: number;
  /** The eyes, the tip of the nose and the corners of the mouth, from the viewer's left. */
  landmarks: Point[];
}

const YUNET = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4";
const SFACE: Feeding = { size: 112, channels: "RGB", mean: [0, 0, 0], scale: [1, 1, 1] };
const STRIDES = [8, 16, 32];
/** What makes a face, and what gives a proposal a say in where it is. */
const [CONFIDENT, VOTING] = [0.7, 0.4];

export class Networks {
  private constructor(
    private readonly detector: InferenceSession,
    private readonly embedder: InferenceSession,
    readonly feeding: Feeding,
    readonly digest: string,
  ) {}

  static async load(source: ModelSource): Promise<Networks> {
    const names = source.extractor === "onnx" ? [...(source.weights ?? [])].sort() : [];
    const beside = names.map((name) => source.model.replace(/[^/]*$/, encodeURIComponent(name)));
    const [runtime, detector, ...files] = await Promise.all(
      [source.runtime, source.detector, source.model, ...beside].map(download),
    );
    if (hex(await sha256(detector)) !== YUNET) {
      throw new VeilmatchError("INVALID_INPUT", `${source.detector} is damaged, or is not YuNet of March 2023`);
    }
    Object.assign(env.wasm, { wasmBinary: runtime, numThreads: 1 });
    const options = { logSeverityLevel: 3 } as const;
    const externalData = names.map((path, at) => ({ path, data: files[at + 1] }));
    const digests = await Promise.all(files.map(sha256));
    const feeding = source.extractor === "onnx" ? source : SFACE;
    const identity = frame(
      feeding.size,
      feeding.channels,
      ...[...feeding.mean, ...feeding.scale].map(floatHex),
      ...digests,
    );
    return new Networks(
      await InferenceSession.create(without(detector, FIXED_SHAPES), options),
      await InferenceSession.create(files[0], { ...options, externalData }),
      feeding,
      hex(source.extractor === "onnx" ? await sha256(identity) : digests[0]),
    );
  }

  /** YuNet proposes each face several times. Their weighted mean is steadier than the best of them. */
  async detect(picture: Picture): Promise<Face[]> {
    let proposals = (await this.propose(picture)).sort((a, b) => b.confidence - a.confidence);
    const faces: Face[] = [];
    while (proposals.length && proposals[0].confidence >= CONFIDENT) {
      const [x, y, width] = proposals[0].values;
      const same = proposals.filter(({ values }) => Math.hypot(values[0] - x, values[1] - y) <= width / 2);
      const total = same.reduce((sum, each) => sum + each.confidence - VOTING, 0);
      const mean = (k: number) =>
        same.reduce((sum, each) => sum + (each.confidence - VOTING) * each.values[k], 0) / total;
      const point = (k: number): Point => [mean(k), mean(k + 1)];
      faces.push({ centre: point(0), width: mean(2), landmarks: [3, 5, 7, 9, 11].map(point) });
      proposals = proposals.filter((each) => !same.includes(each));
    }
    return faces;
  }

  async embed(crop: Picture): Promise<Float64Array> {
    const { size, channels, mean, scale } = this.feeding;
    const [input] = this.embedder.inputMetadata;
    const last = input.isTensor && input.shape.at(-1) === 3;
    const values = new Float32Array(3 * size * size);
    for (let pixel = 0; pixel < size * size; pixel++) {
      for (let plane = 0; plane < 3; plane++) {
        const level = crop.data[4 * pixel + (channels === "RGB" ? plane : 2 - plane)];
        values[last ? 3 * pixel + plane : plane * size * size + pixel] = (level - mean[plane]) / scale[plane];
      }
    }
    const outputs = await this.embedder.run({
      [input.name]: new Tensor(values, last ? [1, size, size, 3] : [1, 3, size, size]),
    });
    return Float64Array.from(outputs[this.embedder.outputNames[0]].data as Float32Array);
  }

  /** The values of a proposal are its centre, its width and its five landmarks. */
  private async propose(picture: Picture): Promise<{ confidence: number; values: number[] }[]> {
    const [width, height] = [picture.width, picture.height].map((side) => 32 * Math.ceil(side / 32));
    const planes = new Float32Array(3 * width * height);
    for (let plane = 0; plane < 3; plane++) {
      for (let y = 0; y < picture.height; y++) {
        for (let x = 0; x < picture.width; x++) {
          planes[(plane * height + y) * width + x] = picture.data[4 * (y * picture.width + x) + 2 - plane];
        }
      }
    }
    const outputs = await this.detector.run({ input: new Tensor(planes, [1, 3, height, width]) });
    return STRIDES.flatMap((stride) => {
      const [classes, objects, boxes, points] = ["cls", "obj", "bbox", "kps"].map(
        (name) => outputs[`${name}_${stride}`].data as Float32Array,
      );
      return [...classes.keys()].flatMap((cell) => {
        const confidence = Math.sqrt(classes[cell] * objects[cell]);
        if (!(confidence >= VOTING)) return [];
        const corner = [cell % (width / stride), Math.floor(cell / (width / stride))];
        const placed = (offsets: Float32Array) => Array.from(offsets, (offset, k) => (corner[k % 2] + offset) * stride);
        const centre = placed(boxes.subarray(4 * cell, 4 * cell + 2));
        const landmarks = placed(points.subarray(10 * cell, 10 * cell + 10));
        return [{ confidence, values: [...centre, Math.exp(boxes[4 * cell + 2]) * stride, ...landmarks] }];
      });
    });
  }
}

/** By field number: null drops a field, and an object goes into it. */
type Fields = { [number: number]: Fields | null };

/**
 * YuNet's file says that it takes 640 × 640, though it works at any multiple of 32, and ONNX Runtime holds it to that.
 * These are the graph's `value_info`, and the `type.tensor_type.shape` of its inputs and outputs.
 */
const FIXED_SHAPES: Fields = { 7: { 11: { 2: { 1: { 2: null } } }, 12: { 2: { 1: { 2: null } } }, 13: null } };

function without(message: Uint8Array, fields: Fields): Uint8Array {
  const [reader, writer] = [new BinaryReader(message), new BinaryWriter()];
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    const inner = fields[number];
    if (inner === null) reader.skip(type);
    else if (inner) writer.tag(number, WireType.LengthDelimited).bytes(without(reader.bytes(), inner));
    else writer.tag(number, type).raw(reader.skip(type));
  }
  return writer.finish();
}

async function download(url: string): Promise<Bytes> {
  const response = await fetch(url).catch(() => undefined);
  if (!response?.ok) throw new VeilmatchError("INVALID_INPUT", `${url} could not be fetched`);
  return new Uint8Array(await response.arrayBuffer());
}

async function sha256(content: Bytes): Promise<Bytes> {
  return new Uint8Array(await crypto.subtle.digest("SHA-256", content));
}

/** Python's `float.hex`, which is how a collection's digest of its model has the settings. */
function floatHex(value: number): string {
  if (value === 0) return "0x0.0p+0";
  const bits = new BigUint64Array(Float64Array.of(Math.abs(value)).buffer)[0];
  const [fraction, exponent] = [(bits % 2n ** 52n).toString(16).padStart(13, "0"), Number(bits >> 52n) - 1023];
  return `${value < 0 ? "-" : ""}0x1.${fraction}p${exponent < 0 ? "" : "+"}${exponent}`;
}
