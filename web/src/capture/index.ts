/** From a camera to an embedding, inside the page. It requests nothing but the models and their runtime. */

export { type Camera, CameraError, openCamera } from "./camera.js";
export { type Acquired, FaceModel, UnusablePhotoError } from "./faces.js";
export type { ModelSource } from "./networks.js";
