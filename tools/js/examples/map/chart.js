// Draws ships over a graticule, in Mercator's projection, and lets the user pan and zoom.

const RADIANS = Math.PI / 180;
const GRID_STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30];
const KEY_PANS = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };
const KEY_ZOOMS = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 };
/** With no more ships than this, each has its name. */
const NAMED_SHIPS = 60;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const project = (lat) => Math.asinh(Math.tan(lat * RADIANS)) / RADIANS;
const unproject = (y) => Math.atan(Math.sinh(y * RADIANS)) / RADIANS;
const label = (degrees, signs) =>
  `${Number(Math.abs(degrees).toFixed(2))}°${degrees ? signs[Number(degrees < 0)] : ""}`;

/** It fires `move` when its window changes. */
export class Chart extends EventTarget {
  #canvas;
  #ships;
  /** The centre, in projected degrees, and the pixels to a degree. */
  #x = -96;
  #y = project(37);
  #scale = 17;
  #isDrawDue = false;

  constructor(canvas, ships) {
    super();
    this.#canvas = canvas;
    this.#ships = ships;
    canvas.onpointerdown = (down) => {
      let last = down;
      canvas.setPointerCapture(down.pointerId);
      canvas.onpointermove = (move) => {
        if (move.pointerId !== down.pointerId) return;
        this.#pan(move.clientX - last.clientX, move.clientY - last.clientY);
        last = move;
      };
    };
    canvas.onpointerup = canvas.onpointercancel = () => (canvas.onpointermove = null);
    canvas.onwheel = (wheel) => {
      wheel.preventDefault();
      const [right, down] = [wheel.offsetX - canvas.clientWidth / 2, wheel.offsetY - canvas.clientHeight / 2];
      this.#zoom(2 ** (-wheel.deltaY / 300), right, down);
    };
    canvas.onkeydown = ({ key }) => {
      if (key in KEY_PANS) this.#pan(...KEY_PANS[key]);
      if (key in KEY_ZOOMS) this.#zoom(KEY_ZOOMS[key], 0, 0);
    };
    new ResizeObserver(() => this.#pan(0, 0)).observe(canvas);
  }

  /** The window, in degrees. */
  bounds() {
    const [across, up] = [this.#canvas.clientWidth, this.#canvas.clientHeight].map(
      (it) => it / 2 / this.#scale,
    );
    return {
      south: unproject(this.#y - up),
      north: unproject(this.#y + up),
      west: this.#x - across,
      east: this.#x + across,
    };
  }

  redraw() {
    if (!this.#isDrawDue) requestAnimationFrame(() => this.#draw());
    this.#isDrawDue = true;
  }

  #pan(right, down) {
    this.#x = clamp(this.#x - right / this.#scale, -180, 180);
    this.#y = clamp(this.#y + down / this.#scale, -180, 180);
    this.redraw();
    this.dispatchEvent(new Event("move"));
  }

  /** Keeps the point in place that is so far from the centre. */
  #zoom(factor, right, down) {
    const before = this.#scale;
    this.#scale = clamp(before * factor, 3, 20_000);
    this.#pan(right * (1 - this.#scale / before), down * (1 - this.#scale / before));
  }

  #draw() {
    this.#isDrawDue = false;
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    Object.assign(this.#canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = this.#canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    const xOf = (lon) => width / 2 + (lon - this.#x) * this.#scale;
    const yOf = (lat) => height / 2 - (project(lat) - this.#y) * this.#scale;

    const { south, north, west, east } = this.bounds();
    const step = GRID_STEPS.find((it) => it * this.#scale >= 80) ?? 30;
    const rule = (x, y, across, down, text) => {
      pen.fillStyle = "#1f3a56";
      pen.fillRect(Math.round(x), Math.round(y), across, down);
      pen.fillStyle = "#86a3bf";
      pen.fillText(text, x + 4, y + 13);
    };
    for (let nth = Math.ceil(Math.max(west, -180) / step); nth * step <= Math.min(east, 180); nth++) {
      rule(xOf(nth * step), 0, 1, height, label(nth * step, "EW"));
    }
    for (let nth = Math.ceil(south / step); nth * step < north; nth++) {
      rule(0, yOf(nth * step), width, 1, label(nth * step, "NS"));
    }

    for (const { lat, lon, speed, course, name } of this.#ships.values()) {
      const [x, y] = [xOf(lon), yOf(lat)];
      const isUnderWay = speed >= 0.5;
      pen.fillStyle = isUnderWay ? "#5fe0b0" : "#f0b65a";
      pen.beginPath();
      if (isUnderWay) {
        for (const [turn, reach] of [
          [0, 6],
          [145, 4],
          [215, 4],
        ]) {
          pen.lineTo(
            x + reach * Math.sin((course + turn) * RADIANS),
            y - reach * Math.cos((course + turn) * RADIANS),
          );
        }
      } else {
        pen.arc(x, y, 1.8, 0, 2 * Math.PI);
      }
      pen.fill();
      if (this.#ships.size <= NAMED_SHIPS) pen.fillText(name, x + 8, y + 4);
    }
  }
}
