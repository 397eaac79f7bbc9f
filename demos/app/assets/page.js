// What holds for the controls of every tab. Listeners capture, so they come before Gradio's own.
(() => {
  const on = (type, selector, listener) =>
    document.addEventListener(type, (event) => {
      const element = event.target.closest?.(selector);
      if (element) listener(element, event);
    }, true);

  // A slider hears its number box only while that holds a number in its range.
  const BOX = 'input[data-testid="number-input"]';
  const isUnfit = (box) => box.value === "" || box.validity.rangeUnderflow || box.validity.rangeOverflow;
  const settle = (box) => {
    if (!isUnfit(box)) return;
    const slider = box.closest(".block").querySelector('input[type="range"]');
    box.value = box.value === "" ? slider.value : Math.min(Math.max(box.value, box.min), box.max);
    box.dispatchEvent(new Event("input", { bubbles: true }));
  };
  on("input", BOX, (box, event) => isUnfit(box) && event.stopPropagation());
  on("blur", BOX, settle);
  on("keydown", BOX, (box, event) => event.key === "Enter" && settle(box));

  // A click on a picture replaces it. A pasted one goes to the box under the pointer, or the first empty one.
  const chooser = (box) => box.querySelector('input[type="file"]');
  on("click", ".upload .image-frame", (frame) => chooser(frame.closest(".upload")).click());
  on("paste", "body", (_, { clipboardData: { files } }) => {
    const boxes = [...document.querySelectorAll(".upload")].filter((box) => box.offsetParent);
    const box = boxes.find((box) => box.matches(":hover")) ?? boxes.find((box) => !box.querySelector("img")) ?? boxes[0];
    if (!box || !files.length) return;
    chooser(box).files = files;
    chooser(box).dispatchEvent(new Event("change", { bubbles: true }));
  });

  // Where the columns are stacked, a result lies below the button that asks for it.
  on("click", "button.primary, button.example", (button) => {
    const result = button.closest(".row:not(.examples)")?.querySelector('[id$="-result"]');
    if (result?.getBoundingClientRect().top > button.getBoundingClientRect().bottom) {
      result.scrollIntoView({ block: "start" });
    }
  });
})();
