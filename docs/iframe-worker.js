// A page that is opened from disk may not start a web worker, so the search runs in a hidden frame.
// The theme's offline plugin looks for a script of this name.
if (location.protocol === "file:") {
  window.Worker = class extends EventTarget {
    constructor(url) {
      super();
      const frame = document.body.appendChild(document.createElement("iframe"));
      frame.hidden = true;
      const inside = frame.contentWindow;
      inside.postMessage = (data) => this.dispatchEvent(new MessageEvent("message", { data }));
      const script = inside.document.head.appendChild(inside.document.createElement("script"));
      this.loaded = new Promise((resolve) => { script.onload = () => resolve(inside); });
      script.src = new URL(url, location.href);
    }

    postMessage(data) {
      this.loaded.then((inside) => inside.dispatchEvent(new MessageEvent("message", { data })));
    }
  };
}
