// Runs once for the Translate tab's result, as `element`.

// The handle of the comparison is a range input that lies over both pictures.
element.addEventListener("input", ({ target }) => {
  target.closest(".compare")?.style.setProperty("--divider", `${target.value}%`);
});

// A box is dragged with a mouse. A finger taps two corners, so that a swipe still scrolls the page.
const pointIn = (area, { clientX, clientY }) => {
  const { left, top, width, height } = area.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height];
};
const show = (area, [ax, ay], [bx, by]) => {
  const corners = [Math.min(ax, bx), Math.min(ay, by), Math.max(ax, bx), Math.max(ay, by)];
  const [x0, y0, x1, y1] = corners.map((share) => 100 * share);
  area.querySelector("span").style.inset = `${y0}% ${100 - x1}% ${100 - y1}% ${x0}%`;
  return corners;
};

for (const type of ["pointerdown", "pointermove", "pointerup"]) {
  element.addEventListener(type, (event) => {
    const area = event.target.closest(".boxed");
    if (!area) return;
    const point = pointIn(area, event);
    const isTouch = event.pointerType === "touch";
    if (isTouch ? type === "pointerup" && !area.corner : type === "pointerdown") {
      area.corner = point;
      if (isTouch) show(area, point, point);
      else area.setPointerCapture(event.pointerId);
    } else if (area.corner && type === "pointermove" && !isTouch) {
      show(area, area.corner, point);
    } else if (area.corner && type === "pointerup") {
      const corners = show(area, area.corner, point);
      const sides = [area.dataset.width, area.dataset.height];
      area.corner = null;
      if (Math.min(corners[2] - corners[0], corners[3] - corners[1]) < 0.02) return;
      trigger("select", { box: corners.map((share, n) => Math.round(share * sides[n % 2])).join(" ") });
    }
  });
}
