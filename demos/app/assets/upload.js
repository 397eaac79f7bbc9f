// Runs once for each upload box, whose id is `props.box`. A click on its picture, or a paste, replaces it.
const box = () => document.getElementById(props.box);
const send = async (file) => {
  if (!file) return;
  try {
    trigger("upload", { path: (await upload(file)).path });
  } catch {
    trigger("upload", { path: null });
  }
};

document.addEventListener("click", ({ target }) => {
  if (!target.matches("img") || !box()?.contains(target)) return;
  const chooser = Object.assign(document.createElement("input"), { type: "file", accept: "image/*,.heic" });
  chooser.onchange = () => send(chooser.files[0]);
  chooser.click();
});

// A paste goes to the box under the pointer, or else to the first empty one.
document.addEventListener("paste", ({ clipboardData }) => {
  const boxes = [...document.querySelectorAll(".upload")].filter((other) => other.offsetParent);
  const chosen = boxes.find((b) => b.matches(":hover")) ?? boxes.find((b) => !b.querySelector("img")) ?? boxes[0];
  if (chosen && chosen === box()) send(clipboardData.files[0]);
});
