// Keyboard shortcuts, and forms that write through the API. Nothing here ever builds markup from text.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// `link` is [text, address], and `undo` the options of a form that takes the change back.
// A failure stays until the next message, and an offer to undo stays long enough for a second thought.
function tell(text, { failed = false, link, undo } = {}) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  toast.className = failed ? "failed" : "";
  if (link) toast.append(" ", element("a", { textContent: link[0], href: link[1] }));
  if (undo) {
    const button = element("button", { textContent: "Undo", className: "link", title: "Key: z" });
    button.dataset.key = "z";
    button.addEventListener("click", () => send(element("form"), undefined, undo));
    toast.append(" ", button);
  }
  clearTimeout(tell.timer);
  if (!failed) tell.timer = setTimeout(() => toast.replaceChildren(), undo ? 30000 : 6000);
}

// What someone types stays in this tab until it is saved, through leaving the page or signing in again.
const drafts = () => all("[data-api] :is(input:not([type]), textarea)");
const draftKey = (field) => `draft ${location.pathname} ${field.form.dataset.api.split("?")[0]} ${field.name}`;

// Throws an error whose message is for people, and whose cause, if any, is a link to the remedy.
async function write(method, address, body) {
  const response = await fetch(address, { method, body: JSON.stringify(body), redirect: "manual" }).catch(() => {
    throw new Error("Toolwatch did not answer, so this may not be saved. Check your connection, and try again.");
  });
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer) return answer;
  const reload = location.href;
  // A proxy that signs people in refuses with a redirect, or with a page of its own.
  if (response.status === 401 || response.type === "opaqueredirect" || (response.status === 403 && !answer?.error)) {
    throw new Error("Not saved: you are signed out.", { cause: ["Sign in", reload] });
  }
  const why = answer?.error?.replaceAll("`", "") ?? `The server answered with error ${response.status}. Try again.`;
  throw new Error(`Not saved. ${why}`, { cause: response.status === 409 ? ["Reload", reload] : undefined });
}

// The request that takes a decision back. One run's is undone at the address that made it, since a run that nothing
// flagged has no fault by which to find it.
function undoing(api, { at, causes }) {
  if (!causes) return { api: `/api/v1/decisions/${at}/undo` };
  return { api, fixed: JSON.stringify({ decision: "waiting", causes, replaces: [at] }) };
}

// Sends a form to its data-api, as JSON: data-fixed, and its fields, of which "a.b" becomes {"a": {"b": value}}.
// Then it opens data-then, and shows data-done, in which {name} stands for that field of the answer.
// A button's data-* attributes override its form's.
async function send(form, button, overrides) {
  const options = { ...form.dataset, ...button?.dataset, ...overrides };
  if (form.ariaBusy === "true" || (options.confirm && !confirm(options.confirm))) return;
  const body = JSON.parse(options.fixed ?? "{}");
  for (const [name, value] of new FormData(form, button)) {
    const [outer, inner] = name.split(/\.(.*)/s);
    if (value !== "") body[outer] = inner ? { ...body[outer], [inner]: value } : value;
  }
  form.ariaBusy = "true";
  let answer;
  try {
    answer = await write(options.method ?? "POST", options.api, body);
  } catch (error) {
    form.ariaBusy = "false";
    return tell(error.message, { failed: true, link: error.cause });
  }
  for (const field of drafts()) if (field.form === form) sessionStorage.removeItem(draftKey(field));
  if (options.done) {
    const here = location.pathname + location.search;
    const link = options.then && "back" in options ? ["Go back", here] : undefined;
    const undo = "undo" in options && { ...undoing(options.api, answer), then: here, done: "Undone." };
    const text = options.done.replace(/{(\w+)}/g, (whole, name) => answer[name] ?? whole);
    sessionStorage.setItem("done", JSON.stringify([text, { link, undo }]));
  }
  const next = new URL(options.then ?? location.href, location.href);
  // With only a fragment between them, assign() would not load the page again.
  next.pathname + next.search === location.pathname + location.search ? location.reload() : location.assign(next);
}

function move(by) {
  const rows = all("[data-row]").filter((row) => row.checkVisibility());
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(0, Math.min(rows.length - 1, at + by))]?.focus();
}

// An answer's key fills the question in focus, or else the first open one, and moves on.
function answer(key) {
  const questions = all("[data-question]");
  const isOpen = (question) => !question.querySelector(":checked");
  const question = document.activeElement.closest("[data-question]") ?? questions.find(isOpen);
  const choice = question && all("[data-answer]", question).find((input) => input.dataset.answer === key);
  if (!choice) return false;
  choice.checked = true;
  (questions.find(isOpen) ?? choice.form.querySelector("button")).focus();
  return true;
}

function toggleCalls() {
  const calls = all("details.call").filter((call) => call.checkVisibility());
  const open = calls.some((call) => !call.open);
  for (const call of calls) call.open = open;
}

function press(key) {
  if (key === "o") return toggleCalls(), true;
  if (key === "j" || key === "k") return move(key === "j" ? 1 : -1), true;
  if (answer(key)) return true;
  const target = all("[data-key]").find((each) => each.dataset.key === key);
  if (target) target.matches("input, textarea") ? target.focus() : target.click();
  return Boolean(target);
}

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target?.scrollIntoView({ block: "center" });
}

// "Back" leads to the page from which this tab came to its runs, however many it has stepped through since.
function pointBack() {
  const link = document.querySelector("[data-origin]");
  if (!link) return;
  const from = document.referrer.startsWith(`${location.origin}/`) && new URL(document.referrer).pathname;
  if (!from || from === "/sign-in") sessionStorage.removeItem("origin");
  else if (!from.startsWith("/trajectories/")) sessionStorage.setItem("origin", document.referrer);
  const origin = sessionStorage.getItem("origin");
  if (origin && origin !== link.href) Object.assign(link, { href: origin, textContent: "← Back" });
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input:not([type=radio]), textarea, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (!(event.repeat && !"jk".includes(event.key)) && press(event.key)) {
    event.preventDefault();
  }
});

document.addEventListener("submit", (event) => {
  // The fragment of a link, such as #call-3, never reaches the server. A redirect keeps that of its request.
  if (event.target.matches(".sign-in")) event.target.action = event.target.action.split("#")[0] + location.hash;
  if (!event.target.dataset.api) return;
  event.preventDefault();
  send(event.target, event.submitter);
});

// A link that moves on from a form, such as "Next", first saves the note that is typed in it.
document.addEventListener("click", (event) => {
  if (event.target.matches("#toast a") && event.target.href === location.href) {
    event.preventDefault();
    return location.reload(); // With a fragment in its address, the link would only scroll.
  }
  const link = event.target.closest("a[data-saves-note]");
  const form = link?.closest("form");
  if (!form?.elements.note.value.trim()) return;
  event.preventDefault();
  send(form, undefined, { then: link.href, done: "Note added.", back: "" });
});

document.addEventListener("input", ({ target }) => {
  if (drafts().includes(target)) sessionStorage.setItem(draftKey(target), target.value);
});

// A filter's menu applies at once. "Between…" shows the fields for two times instead.
document.addEventListener("change", ({ target }) => {
  if (!target.matches(".filters select")) return;
  const between = "between" in target.selectedOptions[0].dataset;
  for (const label of target.name === "since" ? all(".between", target.form) : []) {
    label.hidden = label.control.disabled = !between;
  }
  if (!between) target.form.submit();
});

// Leaves empty filters out of the URL.
document.addEventListener("formdata", ({ target, formData }) => {
  if (!target.matches(".filters")) return;
  const entries = [...formData];
  for (const [name] of entries) formData.delete(name);
  for (const [name, value] of entries) if (value.trim()) formData.append(name, value);
});

window.addEventListener("hashchange", reveal);
window.addEventListener("pageshow", (event) => {
  if (event.persisted) return location.reload();
  const done = sessionStorage.getItem("done");
  sessionStorage.removeItem("done");
  if (done) tell(...JSON.parse(done));
  for (const field of drafts()) field.value = sessionStorage.getItem(draftKey(field)) ?? field.defaultValue;
  pointBack();
  reveal();
  for (const example of all(".example .timeline")) {
    const call = example.querySelector(".in-focus, .remark.bad");
    if (call) example.scrollTop = call.offsetTop - example.clientHeight / 2;
  }
});
