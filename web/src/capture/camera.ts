import { VeilmatchError } from "../errors.js";

export interface Camera {
  /** Resolves to the next frame, unmirrored. */
  frame(): Promise<ImageData>;
  close(): void;
}

/** The message can be shown to the person at the camera. */
export class CameraError extends VeilmatchError {
  override readonly name = "CameraError";

  constructor(message: string) {
    super("INVALID_INPUT", message);
  }
}

const FAULTS: Record<string, string> = {
  NotAllowedError: "the camera is blocked; allow it in the browser's settings for this page",
  NotFoundError: "no camera was found; connect one",
  NotReadableError: "the camera is in use by another program; close that",
};

/** Shows the front camera in `video`, until it is closed. */
export async function openCamera(video: HTMLVideoElement): Promise<Camera> {
  if (!navigator.mediaDevices) throw new CameraError("a browser gives the camera only to pages on HTTPS or localhost");
  const stream = await navigator.mediaDevices
    .getUserMedia({ video: { facingMode: "user", width: 640, height: 480 } })
    .catch((error: Error) => {
      throw new CameraError(FAULTS[error.name] ?? `the camera did not start (${error.name})`);
    });
  const close = () => {
    for (const track of stream.getTracks()) track.stop();
    if (video.srcObject === stream) video.srcObject = null;
  };
  Object.assign(video, { srcObject: stream, muted: true, playsInline: true });
  await video.play().catch(() => {
    close();
    throw new CameraError("the camera's picture cannot be shown");
  });
  const context = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  return {
    close,
    async frame() {
      await new Promise(requestAnimationFrame);
      if (!stream.active || !context) throw new CameraError("the camera has stopped; check that it is connected");
      Object.assign(context.canvas, { width: video.videoWidth, height: video.videoHeight });
      context.drawImage(video, 0, 0);
      return context.getImageData(0, 0, video.videoWidth, video.videoHeight);
    },
  };
}
