// Puts the page together. `window.timeline` is there for the browser's console.

async function main() {
  const report = JSON.parse(document.getElementById("data").textContent);
  let jump = null;
  if (report.timeline) {
    for (const part of ["devices", "threads", "steps"]) await unpackAll(report.timeline[part]);
    const timeline = window.timeline = new Timeline(report, document.querySelector("canvas"), document.getElementById("tooltip"));
    jump = (place) => timeline.jump(place);
    for (const [id, method] of [["show-all", "showAll"], ["show-step", "showStep"], ["show-burst", "showBurst"]]) {
      document.getElementById(id)?.addEventListener("click", () => timeline[method]());
    }
    for (const button of document.querySelectorAll(".finding button")) {
      const { start, end, device } = button.dataset;
      button.onclick = () => jump({ start_ns: Number(start), end_ns: Number(end), device: Number(device) });
    }
    const ramp = document.querySelector(".ramp");
    if (ramp) ramp.style.background = `linear-gradient(to right, ${heatColours(timeline.dark.matches)})`;
    timeline.skipStartUp();
    timeline.draw();
  }
  new Tables(report, jump);
  document.body.dataset.ready = "true";
}

main();
