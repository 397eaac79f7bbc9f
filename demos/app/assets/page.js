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

  // Where the columns are stacked, a result lies below the button that asks for it.
  on("click", "button.primary", (button) => {
    const result = button.closest(".row")?.querySelector('[id$="-result"]');
    if (result?.getBoundingClientRect().top > button.getBoundingClientRect().bottom) {
      result.scrollIntoView({ block: "start" });
    }
  });
})();
