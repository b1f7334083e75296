// Pictures: a pad to draw on, and an explanation as a map of the pixels.
const PAD_PIXELS = 560;
const PREVIEW_PIXELS = 320;
const SUBPIXELS = 8; // each of a drawing's pixels is the mean of a square of this side
const USUAL_STROKE = 2.4; // the length of a digit's stroke, in multiples of its height
const FOR = [35, 96, 201];
const AGAINST = [201, 96, 26];

function canvas(width, height, className = "") {
  return Object.assign(element("canvas", className), { width, height });
}

function trace(pen, strokes, width) {
  Object.assign(pen, { lineWidth: width, lineCap: "round", lineJoin: "round" });
  pen.beginPath();
  for (const stroke of strokes) {
    pen.moveTo(...stroke[0]);
    for (const point of stroke) pen.lineTo(point[0] + 1e-3, point[1]); // so that a tap leaves a dot
  }
  pen.stroke();
}

// Returns the strokes in the model's pixels, and a line width. They have training's size, centre and amount of ink.
function fitted(strokes, { height, pad }) {
  const points = strokes.flat();
  const xs = points.map(([x]) => x);
  const ys = points.map(([, y]) => y);
  const left = Math.min(...xs);
  const right = Math.max(...xs);
  const top = Math.min(...ys);
  const bottom = Math.max(...ys);
  const thickness = pad.ink / (USUAL_STROKE * pad.height);
  const down = (pad.height - thickness) / Math.max(bottom - top, (right - left) / 2, 1);
  const across = Math.min(down, (pad.width - thickness) / Math.max(right - left, 1));
  let length = 0;
  let momentX = 0;
  let momentY = 0;
  for (const stroke of strokes) {
    stroke.slice(1).forEach(([x, y], before) => {
      const [lastX, lastY] = stroke[before];
      const piece = Math.hypot((x - lastX) * across, (y - lastY) * down);
      length += piece;
      momentX += piece * (x + lastX) / 2;
      momentY += piece * (y + lastY) / 2;
    });
  }
  const [centreX, centreY] = length ? [momentX / length, momentY / length] : [left, top];
  const lowestTop = height - (bottom - top) * down - thickness / 2; // that keeps it within the picture
  const newTop = Math.max(thickness / 2, Math.min(pad.centre[1] - (centreY - top) * down, lowestTop));
  const moved = ([x, y]) => [pad.centre[0] + (x - centreX) * across, newTop + (y - top) * down];
  // A short stroke is drawn thicker, but only in part, since a 1 has less ink than an 8.
  const shortness = Math.min(USUAL_STROKE * pad.height / Math.max(length, 1), 2.5);
  return [strokes.map((stroke) => stroke.map(moved)), thickness * Math.sqrt(shortness)];
}

function drawingAsPicture(strokes, { width, height, pad }) {
  const fine = canvas(width * SUBPIXELS, height * SUBPIXELS).getContext("2d");
  fine.scale(SUBPIXELS, SUBPIXELS);
  trace(fine, ...fitted(strokes, { height, pad }));
  const ink = new Float32Array(width * height);
  const { data } = fine.getImageData(0, 0, fine.canvas.width, fine.canvas.height);
  for (let at = 0; at < data.length / 4; at++) {
    const row = Math.floor(at / fine.canvas.width / SUBPIXELS);
    const column = Math.floor(at % fine.canvas.width / SUBPIXELS);
    ink[row * width + column] += data[4 * at + 3] / SUBPIXELS ** 2;
  }
  const picture = painted(width, height, [...ink].map((each) => Array(3).fill(pad.isLightOnDark ? each : 255 - each)));
  return new Promise((resolve) => picture.toBlob(resolve));
}

function painted(width, height, colours) {
  const made = canvas(width, height, "pixels");
  const bytes = new Uint8ClampedArray(colours.flatMap((colour) => [...colour, 255]));
  made.getContext("2d").putImageData(new ImageData(bytes, width), 0, 0);
  return made;
}

// `send` gets the drawing after each stroke.
function startPad(surface, clear, model, send) {
  Object.assign(surface, { width: PAD_PIXELS, height: PAD_PIXELS });
  const pen = surface.getContext("2d");
  let strokes = [];
  let isDrawing = false;
  const show = () => {
    pen.clearRect(0, 0, PAD_PIXELS, PAD_PIXELS);
    pen.strokeStyle = getComputedStyle(surface).color;
    trace(pen, strokes, PAD_PIXELS / 20);
  };
  const extend = ({ offsetX, offsetY }) => {
    strokes.at(-1).push([offsetX, offsetY].map((each) => each * PAD_PIXELS / surface.clientWidth));
    show();
  };
  surface.onpointerdown = (event) => {
    surface.setPointerCapture(event.pointerId);
    isDrawing = true;
    strokes.push([]);
    extend(event);
  };
  surface.onpointermove = (event) => isDrawing && extend(event);
  surface.onlostpointercapture = async () => {
    isDrawing = false;
    send(await drawingAsPicture(strokes, model));
  };
  clear.addEventListener("click", () => {
    strokes = [];
    show();
  });
}

function figure(picture, ...caption) {
  picture.setAttribute("role", "img");
  picture.setAttribute("aria-label", caption.map((each) => each.textContent ?? each).join(""));
  return element("figure", "", picture, element("figcaption", "note", ...caption));
}

// Draws nothing for a format that the browser does not show, such as TIFF.
async function drawPreview(file) {
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) return "";
  const scale = Math.min(1, PREVIEW_PIXELS / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const preview = canvas(width, height, scale < 1 ? "" : "pixels");
  preview.getContext("2d").drawImage(bitmap, 0, 0, width, height);
  return figure(preview, file.name ?? "What the model sees");
}

function drawPixelMap({ label, against, contributions }, { width, height, places }) {
  const values = Array(width * height).fill(0);
  for (const { feature, value } of contributions) values[places[feature]] += value;
  const largest = Math.max(...values.map(Math.abs)) || 1;
  const shade = (value) => (value < 0 ? AGAINST : FOR).map((each) => 255 - (255 - each) * Math.abs(value) / largest);
  const map = painted(width, height, values.map(shade));
  map.id = "pixel-map";
  return figure(map, element("b", "for", "Blue"), ` speaks for ${label}, and `, element("b", "against", "orange"), ` for ${against}`);
}

async function drawPictureAnswer({ explanations, ...reply }, coverage, file, model) {
  const map = explanations ? drawPixelMap(explanations[0], model) : "";
  return [...drawAnswer(reply, coverage), element("div", "figures", await drawPreview(file), map)];
}
