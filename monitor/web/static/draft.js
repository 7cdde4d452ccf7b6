// The draft page: keeps the preview in step with the text. `tell` comes from toolwatch.js.
"use strict";

(() => {
  const form = document.getElementById("draft");
  const preview = document.getElementById("preview");
  const text = form.elements.rubric;
  const key = `draft ${location.pathname}${location.search}`;
  let timer;

  // One request at a time. XMLHttpRequest parses the answer itself, so no script turns text into markup.
  function refresh() {
    if (preview.ariaBusy === "true") return;
    preview.ariaBusy = "true";
    const sent = text.value;
    const request = Object.assign(new XMLHttpRequest(), { responseType: "document" });
    request.onloadend = () => {
      preview.ariaBusy = "false";
      if (text.value !== sent) return refresh();
      const answer = request.response?.getElementById("preview");
      if (answer) return preview.replaceChildren(...answer.children);
      preview.replaceChildren();
      tell("No preview came. Your edits stay in this tab.", { failed: true, link: ["Reload", location.href] });
    };
    request.open("POST", form.action);
    request.send(new URLSearchParams({ rubric: sent }));
  }

  text.addEventListener("input", () => {
    sessionStorage.setItem(key, text.value);
    clearTimeout(timer);
    timer = setTimeout(refresh, 600);
  });
  form.addEventListener("submit", (event) => (event.preventDefault(), refresh()));
  form.addEventListener("reset", () => (sessionStorage.removeItem(key), setTimeout(refresh)));
  form.elements.copy.addEventListener("click", () => {
    text.select();
    // navigator.clipboard exists only on HTTPS and localhost.
    tell(document.execCommand("copy") ? "Copied." : "The text is selected: copy it with your keyboard.");
  });

  text.value = sessionStorage.getItem(key) ?? text.value;
  refresh();
})();
